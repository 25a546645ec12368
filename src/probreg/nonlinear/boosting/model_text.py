"""Validate the text of a LightGBM model. Its parser checks no length or index, and can crash on an invalid one."""

import re

_END = "end of trees\n"
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[-+]\d{1,3})?|inf|nan)"
_LINE = re.compile(rf"([a-z_]+)=((?:{_NUMBER}(?: {_NUMBER})*)?)", re.ASCII)
_SPLIT_FIELDS = (
    *("split_feature", "split_gain", "threshold", "decision_type", "left_child", "right_child"),
    *("internal_value", "internal_weight", "internal_count"),
)
_LEAF_FIELDS = ("leaf_value", "leaf_weight", "leaf_count")


def strip_metadata(text: str) -> str:
    """Return the header and the trees. The options and importances that follow do not affect predictions."""
    return text[: text.index(_END) + len(_END)]


def is_valid_model_text(text: str, features: int) -> bool:
    """Return True if the text is a complete model of one predictor on this many features."""
    try:
        head, *trees = re.split(r"(?=Tree=)", strip_metadata(text).removesuffix(_END))
        header = dict(line.split("=") for line in head.removeprefix("tree\n").split("\n") if line)
        return (
            text.isascii()
            and "objective" not in header
            and header["num_class"] == header["num_tree_per_iteration"] == "1"
            and header["max_feature_idx"] == str(features - 1)
            and header["tree_sizes"] == " ".join(str(len(tree)) for tree in trees)
            and all(_is_valid_tree(tree, index, features) for index, tree in enumerate(trees))
        )
    except AttributeError, KeyError, ValueError:
        return False


def _is_valid_tree(text: str, index: int, features: int) -> bool:
    lines = text.removeprefix(f"Tree={index}\n").removesuffix("\n\n\n").split("\n")
    fields = {match[1]: match[2].split() for match in map(_LINE.fullmatch, lines) if match}
    (leaves,), (set_count,) = map(int, fields["num_leaves"]), map(int, fields["num_cat"])
    if len(fields) < len(lines) or fields["is_linear"] != ["0"] or len(fields["leaf_value"]) != leaves or leaves < 1:
        return False
    if leaves == 1:
        return True
    return (
        all(len(fields[name]) == leaves - 1 for name in _SPLIT_FIELDS)
        and all(len(fields[name]) == leaves for name in _LEAF_FIELDS)
        and all(0 <= int(feature) < features for feature in fields["split_feature"])
        and all(
            -leaves <= child < 0 or node < child < leaves - 1
            for side in ("left_child", "right_child")
            for node, child in enumerate(map(int, fields[side]))
        )
        and _has_valid_level_sets(fields, set_count)
    )


def _has_valid_level_sets(fields: dict[str, list[str]], set_count: int) -> bool:
    """A split of an odd type is categorical, and its threshold is the index of a set of levels."""
    splits = zip(map(int, fields["decision_type"]), fields["threshold"], strict=True)
    if not all(0 <= int(threshold) < set_count for kind, threshold in splits if kind % 2):
        return False
    if set_count == 0:
        return True
    bounds = [int(bound) for bound in fields["cat_boundaries"]]
    return (
        len(bounds) == set_count + 1
        and bounds == sorted(bounds)
        and (bounds[0], bounds[-1]) == (0, len(fields["cat_threshold"]))
    )
