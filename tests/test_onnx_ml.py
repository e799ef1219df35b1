"""The ops of ai.onnx.ml and n-grams, with no extent fixed."""

import numpy as np
import pytest
from one_node import OneNode, check, floats
from onnx.numpy_helper import from_array

from tools.cases import RefusalError

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
NAN = np.nan


def numbers(rng, count):
    return floats(rng, count).tolist()


@pytest.mark.parametrize(
    ("op", "attributes", "x", "y"),
    [
        ("Scaler", {"offset": [1.0, 2.0], "scale": [2.0, 0.5]}, [[3, 4]], np.float32([[4, 1]])),
        ("Scaler", {"offset": [1.0], "scale": [2.0]}, [[[3.0, 4.0]]], np.float32([[[4, 6]]])),
        ("Normalizer", {}, [[-4, 2], [0, -3]], np.float32([[-2, 1], [0, -3]])),
        ("Normalizer", {"norm": "L1"}, [[-3.0, 1.0], [0, 0]], np.float32([[-0.75, 0.25], [0, 0]])),
        ("Normalizer", {"norm": "L2"}, np.float32([3, -4]), np.float32([0.6, -0.8])),
        ("Binarizer", {"threshold": -0.5}, [-1, 0, 1], [0, 1, 1]),
        (
            "Imputer",
            {"imputed_value_floats": [7.0, 8.0], "replaced_value_float": NAN},
            [[NAN, 1], [0, NAN]],
            [[7.0, 1], [0, 8]],
        ),
        ("Imputer", {"imputed_value_int64s": [9], "replaced_value_int64": -1}, [[-1, 0]], [[9, 0]]),
        (
            "OneHotEncoder",
            {"cats_int64s": [5, -2]},
            [[-2.5, 5, 0]],
            np.float32([[[0, 1], [1, 0], [0, 0]]]),
        ),
        (
            "LabelEncoder",
            {"keys_floats": [NAN, 0.0, -1.5, 0.0], "values_int64s": [1, 2, 3, 4]},
            np.float32([-NAN, -0.0, -1.5, 1.5]),
            [1, 4, 3, -1],
        ),
        (
            "LabelEncoder",
            {
                "keys_tensor": from_array(np.int16([3, -7])),
                "values_tensor": from_array(np.float64([0.1, 0.2])),
                "default_tensor": from_array(np.float64([9])),
            },
            np.int16([[-7, 0, 3]]),
            [[0.2, 9, 0.1]],
        ),
    ],
)
def test_features(tmp_path, op, attributes, x, y):
    OneNode(tmp_path, op, x, ml_opset=4, **attributes).expect([x], [y])


def test_features_are_chosen_and_joined(tmp_path, rng):
    x, y = floats(rng, 3, 4), floats(rng, 3, 2)
    check(tmp_path, "ArrayFeatureExtractor", x, np.array([[3], [0]]), ml_opset=1)
    check(tmp_path, "ArrayFeatureExtractor", x[0], np.array([1, 1]), ml_opset=1)
    check(tmp_path, "FeatureVectorizer", x, y, ml_opset=1, inputdimensions=[3, 3])


def test_every_key_of_a_long_table_is_found(tmp_path, rng):
    table = {"keys_int64s": (rng.permutation(999) * 3).tolist(), "values_floats": numbers(rng, 999)}
    check(tmp_path, "LabelEncoder", np.arange(-5, 3005), ml_opset=2, default_float=9.0, **table)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("rows", "labels"), [(3, [7, 5, 9]), (1, [4, 2])])
def test_a_linear_classifier(tmp_path, rng, transform, rows, labels):
    weights = {"coefficients": numbers(rng, rows * 4), "intercepts": numbers(rng, rows)}
    attributes = {"classlabels_ints": labels, "post_transform": transform, **weights}
    check(tmp_path, "LinearClassifier", floats(rng, 20, 4), outputs=2, ml_opset=1, **attributes)


def test_a_linear_regressor_and_the_probit(tmp_path, rng):
    weights = {"coefficients": numbers(rng, 8), "intercepts": numbers(rng, 2)}
    check(tmp_path, "LinearRegressor", floats(rng, 5, 4), ml_opset=1, targets=2, **weights)
    p = np.float32([[0.025], [0.5], [0.8413]])
    model = OneNode(
        tmp_path, "LinearRegressor", p, ml_opset=1, coefficients=[1.0], post_transform="PROBIT"
    )
    np.testing.assert_allclose(model(p)[0].ravel(), [-1.96, 0, 1], atol=2e-3)


def support_vectors(rng, kernel, count, rows=1, pairs=1):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.2, 3.0],
        "support_vectors": numbers(rng, count * 4),
        "coefficients": numbers(rng, rows * count),
        "rho": numbers(rng, pairs),
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_a_support_vector_regressor(tmp_path, rng, kernel):
    machine = support_vectors(rng, kernel, 6) | {"n_supports": 6, "one_class": int(kernel == "RBF")}
    check(tmp_path, "SVMRegressor", floats(rng, 30, 4), ml_opset=1, **machine)


@pytest.mark.parametrize("counts", [[3, 2], [2, 1, 3, 2]])
def test_a_support_vector_classifier_votes(tmp_path, rng, counts):
    classes = len(counts)
    machine = support_vectors(rng, "RBF", sum(counts), classes - 1, classes * (classes - 1) // 2)
    machine |= {"vectors_per_class": counts, "classlabels_ints": [8, 3, 5, 1][:classes]}
    check(tmp_path, "SVMClassifier", floats(rng, 40, 4), outputs=2, ml_opset=1, **machine)


def test_pairs_of_classes_are_coupled_into_probabilities(tmp_path):
    """Where the pairs agree with some probabilities, those are the answer."""
    p = np.float32([[0.5, 0.3, 0.15, 0.05], [0.1, 0.2, 0.3, 0.4]])
    machine = {
        "vectors_per_class": [1] * 4,
        "classlabels_ints": [0, 1, 2, 3],
        "support_vectors": np.eye(4).ravel().tolist(),
        "coefficients": np.where(np.tri(3, 4), 1.0, -1.0).ravel().tolist(),
        "rho": [0.0] * 6,
        "prob_a": [-1.0] * 6,
        "prob_b": [0.0] * 6,
    }
    model = OneNode(tmp_path, "SVMClassifier", p, outputs=2, ml_opset=1, **machine)
    labels, probabilities = model(np.log(p))
    assert labels.tolist() == [0, 3]
    np.testing.assert_allclose(probabilities, p, atol=5e-3)
    assert model(p[:0])[1].shape == (0, 4)


def forest(rng, prefix, targets_of_leaf, weights=floats):
    """Trees of uneven depth, the first a lone leaf, with thresholds that are met exactly."""
    nodes, votes = [], []

    def grow(tree, depth):
        own = sum(node[0] == tree for node in nodes)
        nodes.append(node := [tree, own, "LEAF", 0, 0.0, 0, 0, 0])
        if depth == 0 or (own and rng.random() < 0.2):
            votes.extend((tree, own, int(t), float(weights(rng, 1)[0])) for t in targets_of_leaf())
        else:
            test = MODES[rng.integers(6)], int(rng.integers(4)), float(rng.integers(3))
            node[2:] = *test, int(rng.integers(2)), grow(tree, depth - 1), grow(tree, depth - 1)
        return own

    for tree in range(6):
        grow(tree, tree)
    names = "treeids nodeids modes featureids values missing_value_tracks_true"
    names = [f"nodes_{name}" for name in [*names.split(), "truenodeids", "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def examples(rng):
    return rng.choice(np.float32([0, 0.5, 1, 2, 3, NAN]), (50, 4))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_a_forest_regresses(tmp_path, rng, aggregate):
    trees = forest(rng, "target", lambda: [0, 1]) | {"n_targets": 2, "base_values": [1.0, -2.0]}
    x = examples(rng)
    model = check(
        tmp_path, "TreeEnsembleRegressor", x, ml_opset=3, aggregate_function=aggregate, **trees
    )
    assert model(x[:0])[0].shape == (0, 2)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_forest_votes_for_a_few_of_many_classes(tmp_path, rng, transform):
    trees = forest(rng, "class", lambda: rng.choice(9, rng.integers(1, 3), replace=False))
    trees |= {"classlabels_int64s": list(range(20, 11, -1)), "post_transform": transform}
    if transform != "SOFTMAX_ZERO":
        trees["base_values"] = numbers(rng, 9)
    check(tmp_path, "TreeEnsembleClassifier", examples(rng), outputs=2, ml_opset=3, **trees)


@pytest.mark.parametrize(
    ("attributes", "weights"),
    [
        ({}, lambda rng, count: rng.random(count) / 6),
        ({"post_transform": "LOGISTIC", "base_values": [0.3]}, floats),
    ],
    ids=["probability", "margin"],
)
def test_the_votes_of_two_classes_are_for_the_second(tmp_path, rng, attributes, weights):
    trees = forest(rng, "class", lambda: [0], weights) | {"classlabels_int64s": [4, 7]} | attributes
    check(tmp_path, "TreeEnsembleClassifier", examples(rng), outputs=2, ml_opset=3, **trees)


def stump(**changes):
    """Tests whether feature 1 is among some numbers, and gives 10 to target 0 or 20 to target 1."""
    return {
        "ml_opset": 5,
        "n_targets": 2,
        "tree_roots": [0],
        "nodes_modes": from_array(np.uint8([6])),
        "membership_values": from_array(np.float64([7, 0, -2, 4, 1.5, NAN])),
        "nodes_featureids": [1],
        "nodes_splits": from_array(np.float64([0])),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 1],
        "leaf_weights": from_array(np.float64([10, 20])),
    } | changes


@pytest.mark.parametrize("nan_is_member", [0, 1])
def test_a_tree_tests_membership(tmp_path, nan_is_member):
    values = np.append(np.arange(-3, 8, 0.5), NAN)
    x = np.stack([-values, values], 1)
    tree = stump(nodes_missing_value_tracks_true=[nan_is_member], aggregate_function=2)
    is_member = np.isin(values, [7, 0, -2, 4, 1.5]) | (np.isnan(values) & bool(nan_is_member))
    expected = np.where(is_member[:, None], [10.0, 0], [0, 20.0])
    OneNode(tmp_path, "TreeEnsemble", x, **tree).expect([x], [expected])


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("TreeEnsemble", stump(nodes_trueleafs=[0]), "a tree with a cycle"),
        ("TreeEnsemble", stump(nodes_falsenodeids=[2]), "leaf 2, which it lacks"),
        ("TreeEnsemble", stump(leaf_targetids=[0, 2]), "target 2 of 2"),
        ("TreeEnsemble", stump(nodes_featureids=[3]), "feature 3, but its input has 3"),
        ("TreeEnsemble", stump(nodes_trueleafs=[1, 1]), "1 values? in nodes_trueleafs, but has 2"),
        ("Scaler", {"scale": [1.0, 2.0]}, "2 scales for 3 features"),
        ("LinearRegressor", {"coefficients": [1.0, 2.0]}, "for 2 features, but its input has 3"),
        ("OneHotEncoder", {"cats_int64s": [1], "zeros": 0}, "not among its categories"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "'cats_strings', but strings"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_strings": ["a"]}, "'values_strings', but"),
        (
            "LinearClassifier",
            {"coefficients": [1.0] * 6, "classlabels_strings": ["a", "b"]},
            "'classlabels_strings', but strings",
        ),
        ("ZipMap", {"classlabels_int64s": [0, 1, 2]}, "ZipMap.*\n.*zipmap=False"),
    ],
)
def test_what_cannot_run_is_named(tmp_path, op, attributes, message):
    x = np.zeros((2, 3))
    with pytest.raises(RefusalError, match=message):
        OneNode(tmp_path, op, x, **{"ml_opset": 4} | attributes)(x)


@pytest.mark.parametrize(
    ("mode", "shortest", "longest", "skips"),
    [("TF", 1, 3, 2), ("IDF", 2, 2, 0), ("TFIDF", 2, 3, 99)],
)
def test_n_grams_are_counted(tmp_path, rng, mode, shortest, longest, skips):
    attributes = {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": longest,
        "max_skip_count": skips,
        "pool_int64s": [2, -1, 0, 2, 2, 2, 1, 0, 0, 2, 1, 1, 1, 1],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": list(range(7)),
        "weights": numbers(rng, 7),
    }
    model = check(tmp_path, "TfIdfVectorizer", rng.integers(-1, 4, (3, 40)), **attributes)
    model.check(np.array([[2], [0]]))
    assert model(np.zeros((2, 0), int))[0].tolist() == [[0] * 7] * 2
