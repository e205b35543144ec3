"""Combining the visible and infrared outputs of a traced ONNX graph into one output, `features`.

The graph's first two outputs are the visible and the infrared features.
"""

from collections.abc import Sequence
from typing import Any

from agfreid.structures.modality import Modality
from agfreid.utils.errors import import_extra

ValuePair = tuple[str, str]  # The names of a visible value and of its infrared counterpart.


def add_modality_branch(graph: Any) -> None:
    """Select the output by an If node on a new input, `infrared`, so that only one modality's nodes run.

    `torch.cond` would do this, but exports three times slower and prevents batch norm folding.
    """
    helper = import_extra("onnx.helper", "onnx")
    nodes = list(graph.node)
    outputs = list(graph.output)
    node_indices = [_find_ancestor_nodes(nodes, output.name) for output in outputs]
    shared_indices = node_indices[Modality.VISIBLE] & node_indices[Modality.INFRARED]
    output_type = outputs[0].type
    branches = {}
    for modality, branch in zip(Modality, ("else_branch", "then_branch"), strict=True):
        branch_nodes = [nodes[index] for index in sorted(node_indices[modality] - shared_indices)]
        result = helper.make_value_info(f"{modality}_features", output_type)
        branch_nodes.append(helper.make_node("Identity", [outputs[modality].name], [result.name]))
        branches[branch] = helper.make_graph(branch_nodes, str(modality), [], [result])
    graph_nodes = [nodes[index] for index in sorted(shared_indices)]
    graph_nodes.append(helper.make_node("If", ["infrared"], ["features"], **branches))
    inputs = [*graph.input, helper.make_tensor_value_info("infrared", helper.TensorProto.BOOL, [])]
    features = helper.make_value_info("features", output_type)
    graph.CopyFrom(helper.make_graph(graph_nodes, "agfreid", inputs, [features], graph.initializer))


def merge_modality_streams(graph: Any) -> None:
    """Select the modality of each image by the graph's third output, a (batch,) bool that is true for infrared.

    Where(mask, f(a), f(b)) equals f(Where(mask, a, b)), so each Where node is placed directly after the
    modality-specific layers, and the layers that the modalities share run once. The result has no control flow.
    """
    helper = import_extra("onnx.helper", "onnx")
    nodes = list(graph.node)
    visible_output, infrared_output, mask = graph.output
    producer_indices = {name: index for index, node in enumerate(nodes) for name in node.output}
    shapes = {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    (batch_dimension,) = shapes[mask.name]
    # In a single-stream model, the exporter makes one output an Identity of the other.
    aliases = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Identity"}
    visible, infrared = (aliases.get(output.name, output.name) for output in (visible_output, infrared_output))
    output_pair = (visible, infrared)
    input_pairs = _match_values(output_pair, {name: nodes[index] for name, index in producer_indices.items()})

    merged_names: dict[ValuePair, str] = {}
    for pair in sorted(input_pairs, key=lambda pair: (producer_indices.get(pair[0], -1), pair)):
        visible, infrared = pair
        name = f"merged_{len(merged_names)}"
        inputs = input_pairs[pair]
        if visible == infrared:
            name = visible
        elif inputs is not None and all(input_pair in merged_names for input_pair in inputs):
            original = nodes[producer_indices[visible]]
            outputs = [name if output == visible else f"{name}_{output}" for output in original.output]
            node = helper.make_node(original.op_type, [merged_names[input_pair] for input_pair in inputs], outputs)
            node.attribute.extend(original.attribute)
            nodes.append(node)
        elif (shape := shapes.get(visible)) and shape == shapes.get(infrared) and shape[0] == batch_dimension:
            mask_shape = [-1, *[1] * (len(shape) - 1)]
            graph.initializer.append(
                helper.make_tensor(f"{name}_shape", helper.TensorProto.INT64, [len(shape)], mask_shape)
            )
            nodes.append(helper.make_node("Reshape", [mask.name, f"{name}_shape"], [f"{name}_mask"]))
            nodes.append(helper.make_node("Where", [f"{name}_mask", infrared, visible], [name]))
        else:
            continue  # Not indexed by image, such as weights: a consumer's output is selected instead.
        merged_names[pair] = name

    set_features_output(graph, nodes, merged_names[output_pair])


def set_features_output(graph: Any, nodes: Sequence[Any], value: str) -> None:
    """Make `value` the only output, named `features`, and keep only those of `nodes` that it depends on."""
    helper = import_extra("onnx.helper", "onnx")
    nodes = [*nodes, helper.make_node("Identity", [value], ["features"])]
    nodes = [nodes[index] for index in sorted(_find_ancestor_nodes(nodes, "features"))]
    used_names = {name for node in nodes for name in node.input}
    initializers = [initializer for initializer in graph.initializer if initializer.name in used_names]
    features = helper.make_value_info("features", graph.output[0].type)
    graph.CopyFrom(helper.make_graph(nodes, "agfreid", graph.input, [features], initializers))


def _match_values(output_pair: ValuePair, producers: dict[str, Any]) -> dict[ValuePair, list[ValuePair] | None]:
    """Map each pair upstream of `output_pair` to its producers' input pairs, or to None if their operations differ."""
    input_pairs: dict[ValuePair, list[ValuePair] | None] = {}
    pending = [output_pair]
    while pending:
        pair = pending.pop()
        if pair in input_pairs:
            continue
        input_pairs[pair] = None
        if pair[0] == pair[1] or not all(name in producers for name in pair):
            continue
        if _get_operation(producers[pair[0]], pair[0]) == _get_operation(producers[pair[1]], pair[1]):
            inputs = list(zip(producers[pair[0]].input, producers[pair[1]].input, strict=True))
            input_pairs[pair] = inputs
            pending += inputs
    return input_pairs


def _get_operation(node: Any, output: str) -> tuple[Any, ...]:
    return node.op_type, list(node.attribute), len(node.input), list(node.output).index(output)


def _find_ancestor_nodes(nodes: Sequence[Any], value: str) -> set[int]:
    """Return the indices of the nodes that `value` depends on. ONNX nodes are sorted topologically."""
    required_values = {value}
    indices = set()
    for index, node in reversed(list(enumerate(nodes))):
        if required_values.intersection(filter(None, node.output)):
            indices.add(index)
            required_values.update(node.input)
    return indices
