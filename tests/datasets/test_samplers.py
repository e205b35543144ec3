import numpy as np
import pytest

from agfreid.datasets.samplers import FAKE_CAMERA, ClusterSampler, CrossModalitySampler
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample


@pytest.mark.parametrize("seed", range(40))
def test_batches_hold_whole_people_in_both_modalities(seed):
    rng = np.random.default_rng(seed)
    samples = [
        Sample("", str(person), person, 1, modality, frame)
        for person in rng.choice(1000, rng.integers(2, 12), replace=False).tolist()
        for modality in Modality
        for frame in range(rng.integers(1, 8))
    ]
    rng.shuffle(order := np.arange(len(samples)))
    samples = [samples[row] for row in order]
    everyone = {sample.person_id for sample in samples}
    people, images = int(rng.integers(2, len(everyone) + 1)), int(rng.integers(1, 6))
    sampler, met = CrossModalitySampler(samples, people, images), set()
    for iteration in range(100):
        sides = sampler.draw(np.random.default_rng(iteration))
        chosen = [samples[row].person_id for row in sides[0][::images]]
        assert len(set(chosen)) == people
        met.update(chosen)
        for rows, modality in zip(sides, Modality, strict=True):
            for person, own in zip(chosen, rows.reshape(people, images), strict=True):
                pool = {row for row, s in enumerate(samples) if (s.person_id, s.modality) == (person, modality)}
                assert set(own) <= pool
                assert len(set(own)) == images or len(pool) < images
    assert met == everyone
    np.testing.assert_array_equal(sampler.draw(np.random.default_rng(99)), sides)


@pytest.mark.parametrize(("share", "expected"), [(None, 0.75), (0, 0), (0.3, 0.3), (1, 1)])
def test_the_share_of_fakes(share, expected):
    kinds = [(1, Modality.VISIBLE)] * 6 + [(3, Modality.INFRARED)] * 2 + [(FAKE_CAMERA, Modality.INFRARED)] * 6
    samples = [Sample("", str(person), person, *kind, 1) for person in range(3) for kind in kinds]
    sampler, rng = CrossModalitySampler(samples, 2, 4, fake_share=share), np.random.default_rng(0)
    fakes = [samples[row].camera == FAKE_CAMERA for _ in range(500) for row in sampler.draw(rng)[1]]
    assert np.mean(fakes) == pytest.approx(expected, abs=0.03)


def test_cluster_batches_have_one_size_and_prefer_other_cameras():
    cameras = {0: [1, 1, 2, 2, 3], 1: [1, 1, 1], 2: [6], 3: [6, 7]}  # by cluster; the last two are infrared
    samples = [Sample("", "", label, camera, Modality(label // 2), 0) for label in cameras for camera in cameras[label]]
    sampler = ClusterSampler(samples, people=2, images=3, infrared_multiple=2)
    for seed in range(20):
        visible, infrared = (indices.reshape(-1, 3) for indices in sampler.draw(np.random.default_rng(seed)))
        assert sorted(samples[anchor].person_id for anchor in visible[:, 0]) == [0, 1]
        assert sorted(samples[anchor].person_id for anchor in infrared[:, 0]) == [2, 2, 3, 3]
        for anchor, *others in [*visible, *infrared]:
            label = samples[anchor].person_id
            assert {samples[index].person_id for index in others} == {label}
            assert len({anchor, *others}) == min(3, len(cameras[label]))
            if label in (0, 3):
                assert samples[anchor].camera not in {samples[index].camera for index in others}
