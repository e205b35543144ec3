"""Person detection with an object detection model from the Hugging Face Hub."""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import nms

from agfreid.utils.device import handle_out_of_memory, select_device
from agfreid.utils.errors import UserError, import_extra

BATCH_SIZES = {"cpu": 1, "cuda": 8}
PERSON_LABELS = ("person", "pedestrian", "people", "human")
MIN_CANDIDATE_SCORE = 0.1  # The tracker continues a track through an occlusion with low-score boxes.
MAX_DUPLICATE_IOU = 0.7
# These score by softmax, which gives a tree or a fence up to 0.9. Later models score each class by a sigmoid.
MIN_SCORES = {"detr": 0.9, "yolos": 0.9}


class HubDetector:
    """A `transformers` object detector, reduced to its person class."""

    def __init__(self, name: str, device: str | None = None) -> None:
        """Load the hub model or local directory `name` on `device`. No code from the model's repository is run."""
        transformers = import_extra("transformers", "video")
        self.device = select_device(device)
        self.batch_size = BATCH_SIZES[self.device.type]
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # Its report lists unused keys. Missing ones are checked below.
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model, loading_info = transformers.AutoModelForObjectDetection.from_pretrained(
                name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise UserError(
                f"Cannot load the detector {name!r}: {cause}. Check the name and the connection "
                "to the hub, or pass --detector with another object detection model, such as "
                "facebook/detr-resnet-50, or a directory that holds one."
            ) from error
        finally:
            transformers.logging.set_verbosity(verbosity)
        if missing_keys := [key for key, _ in model.named_parameters() if key in loading_info["missing_keys"]]:
            raise UserError(f"The detector {name!r} has no weights for {missing_keys[0]}. Pass another --detector.")
        labels = model.config.id2label
        self._person_labels = [index for index, label in labels.items() if label.lower() in PERSON_LABELS]
        if not self._person_labels:
            raise UserError(
                f"The detector {name!r} has no class named {' or '.join(PERSON_LABELS)}; its first classes are "
                f"{list(labels.values())[:5]}. Pass another --detector, or correct id2label in its config.json."
            )
        self.min_score = MIN_SCORES.get(model.config.model_type)
        self._model = model.to(self.device).eval()

    def __call__(self, frames: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Map uint8 RGB frames (height, width, 3) to one array (n, 5) each, of x1, y1, x2, y2 and score."""
        with torch.inference_mode(), handle_out_of_memory("Lower --batch-size."):
            images = [torch.from_numpy(frame).to(self.device).permute(2, 0, 1) for frame in frames]
            inputs = self._processor(images=images, return_tensors="pt", input_data_format="channels_first")
            results = self._processor.post_process_object_detection(
                self._model(**inputs.to(self.device)),
                threshold=MIN_CANDIDATE_SCORE,
                target_sizes=[frame.shape[:2] for frame in frames],
            )
            return [self._select_people(**{key: value.cpu() for key, value in result.items()}) for result in results]

    def _select_people(self, boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
        people = torch.column_stack([boxes, scores])[torch.isin(labels, torch.tensor(self._person_labels))]
        return people[nms(people[:, :4], people[:, 4], MAX_DUPLICATE_IOU)].numpy()
