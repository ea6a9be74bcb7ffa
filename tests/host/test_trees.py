"""Tree ensembles: trained ones as they are exported, and small ones that are written out."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support.checks import assert_bit_exact, assert_close, compiled, findings, layer_types, summary_of
from support.command import edgegen, saved
from support.models import Net
from support.scikit import CLASSES, FEATURES, SMALL, check_estimator, exported

from edgegen.errors import EdgegenError
from edgegen.quantize import run_reference

ML = "ai.onnx.ml"
OLD_MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
COLUMNS = make_column_transformer((StandardScaler(), [4, 0, 1]), (MinMaxScaler(), [2, 3, 5]))


@pytest.mark.parametrize(
    ("estimator", "answers"),
    [
        (DecisionTreeClassifier(random_state=0), "named"),
        (ensemble.RandomForestClassifier(**SMALL), "two"),
        (ensemble.RandomForestClassifier(max_depth=4, **SMALL), "numbered"),
        (ensemble.ExtraTreesRegressor(max_depth=6, **SMALL), "real"),
        (ensemble.GradientBoostingClassifier(**SMALL), "two"),
        (ensemble.GradientBoostingClassifier(**SMALL), "four"),
        (ensemble.GradientBoostingRegressor(**SMALL), "real"),
        (ensemble.AdaBoostClassifier(**SMALL), "four"),
        (ensemble.IsolationForest(max_samples=32, **SMALL), "none"),
        (make_pipeline(StandardScaler(), PCA(4), ensemble.RandomForestClassifier(**SMALL)), "four"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_a_trained_ensemble_is_one_layer(estimator, answers):
    assert layer_types(check_estimator(estimator, answers)).count("trees") == 1


@pytest.mark.parametrize("scaler", [StandardScaler(), COLUMNS], ids=["scaler", "columns"])
def test_scalers_fold_into_the_thresholds(scaler):
    forest = make_pipeline(scaler, ensemble.RandomForestRegressor(**SMALL))
    compilation = compiled(
        exported(forest, "real"), FEATURES[:, None], input_type="int16", input_range=(-3276.8, 3276.7)
    )
    assert layer_types(compilation) == ["trees", "sum"]


def test_new_samples_that_lie_on_thresholds_get_a_wide_input():
    """Readings in tenths do: a threshold is halfway between two training values. The training samples never show it."""
    readings = np.round(np.random.default_rng(0).standard_normal((400, 1, 4)), 1).astype(np.float32)
    training, new = readings[:100], readings[100:]
    tree = DecisionTreeRegressor(random_state=0).fit(training[:, 0], np.sin(3 * training).sum(axis=(1, 2)))
    compilation = compiled(to_onnx(tree, training[0]), training)
    assert compilation.program.model.graph.inputs[0].format.dtype == "int32"
    assert_close(compilation, 60, new)


@pytest.mark.parametrize("accuracy", [20, 90])
def test_a_tie_between_two_classes_goes_to_the_first_as_in_scikit_learn(accuracy):
    forest = ensemble.RandomForestClassifier(n_estimators=20, random_state=0)
    model = compiled(exported(forest, "two"), FEATURES[:, None], accuracy=accuracy).program.model
    mixed = np.random.default_rng(0).permuted(FEATURES, axis=0)
    ties = mixed[forest.predict_proba(mixed)[:, 0] == 0.5]
    assert len(ties) > 3
    assert not run_reference(model, [ties[:, None]])[0].any()


def stumps(net, x, modes, thresholds, **attributes):
    """A tree for each threshold, on the first feature. It gives its own target 1 if its branch holds, and else 0."""
    trees = range(len(thresholds))
    return net.TreeEnsembleRegressor(
        x,
        domain=ML,
        **{
            "n_targets": len(trees),
            "nodes_treeids": [tree for tree in trees for _ in range(3)],
            "nodes_nodeids": [0, 1, 2] * len(trees),
            "nodes_modes": [each for mode in modes for each in (mode, "LEAF", "LEAF")],
            "nodes_featureids": [0, 0, 0] * len(trees),
            "nodes_values": [float(each) for threshold in thresholds for each in (threshold, 0, 0)],
            "nodes_truenodeids": [1, 0, 0] * len(trees),
            "nodes_falsenodeids": [2, 0, 0] * len(trees),
            "target_treeids": [tree for tree in trees for _ in range(2)],
            "target_nodeids": [1, 2] * len(trees),
            "target_ids": [tree for tree in trees for _ in range(2)],
            "target_weights": [1.0, 0.0] * len(trees),
        }
        | attributes,
    )


def assert_same_as_onnxruntime(compilation, values):
    inputs = [np.asarray(values, np.float32).reshape(-1, *compilation.program.model.inputs[0].shape)]
    exact, no_oracle = compilation.real.outputs(inputs)
    assert no_oracle is None
    np.testing.assert_allclose(run_reference(compilation.program.model, inputs)[0], exact[0], atol=0.01)
    assert_bit_exact(compilation, inputs=inputs)


@pytest.mark.parametrize("options", [{}, {"input_type": "int16", "input_range": (-2, 2)}], ids=["real", "counts"])
@pytest.mark.parametrize("scale", [None, -0.3])
def test_every_value_of_the_format_splits_as_in_float(scale, options):
    net, thresholds = Net(), [-1.5, -0.3, 0, 2**-20, 0.25, 1.9]
    x = net.input(1, 1)
    x = x if scale is None else net.Scaler(x, domain=ML, offset=[0.125], scale=[scale])
    y = stumps(net, x, np.repeat(OLD_MODES, len(thresholds)), thresholds * len(OLD_MODES))
    compilation = compiled(net.model(y), net.samples(), **options)
    ((port, tensor),) = compilation.program.model.input_tensors
    integers = np.arange(-32768, 32768).reshape(-1, 1, 1)
    assert_same_as_onnxruntime(compilation, port.to_reals(integers, tensor.format))


@pytest.mark.parametrize("mode", ["BRANCH_LT", "BRANCH_LEQ"])
def test_a_threshold_on_a_count_splits_as_in_float_though_the_log_and_the_range_are_rounded(mode):
    net, logged = Net(), np.float32(np.round(np.arange(-60, 60) * 9.80665 / 16384, 5))
    y = stumps(net, net.input(1, 1), [mode] * len(logged), logged)
    compilation = compiled(net.model(y), logged[::7, None], input_type="int16", input_range=(-19.6133, 19.6127))
    assert_same_as_onnxruntime(compilation, logged)


def test_a_forest_with_two_outputs_takes_about_the_flash_of_one():
    def flash(answers):
        forest = ensemble.RandomForestClassifier(5, random_state=0).fit(FEATURES, answers)
        compilation = compiled(to_onnx(forest, FEATURES[:1], options={"zipmap": False}), FEATURES[:, None])
        assert_close(compilation)
        return summary_of(compilation)["weight_bytes"]

    assert flash(np.c_[CLASSES, CLASSES % 2]) < 2 * flash(CLASSES)


def test_an_input_far_beyond_calibration_is_still_beyond_the_last_threshold(tmp_path):
    net = Net()
    y = stumps(net, net.input(1, 1), ["BRANCH_LEQ"] * 2, [-64, 128])
    assert_same_as_onnxruntime(compiled(net.model(y), net.samples()), [-1e9, -64, -63, 128, 129, 1e9])
    np.save(tmp_path / "far.npy", np.array([-1e9, 0, 1e9], np.float32).reshape(3, 1, 1))
    said = edgegen("verify", *saved(tmp_path, net, y), "--data", tmp_path / "far.npy", "--json")
    assert (said.json["saturations"], said.json["warnings"]) == (0, [])


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates_over_several_rows(aggregate):
    net, votes = Net(), {"target_ids": [0] * 6, "target_weights": [1.0, -2, 0.5, 3, -1, 2], "n_targets": 1}
    y = stumps(net, net.input(3, 2), OLD_MODES[:3], [-1, 0, 1], aggregate_function=aggregate, **votes)
    assert_same_as_onnxruntime(compiled(net.model(y), net.samples()), np.arange(-15, 15) / 8)


def test_a_regressor_has_room_for_leaves_that_calibration_never_reaches():
    is_rare = FEATURES[:, 1] > 1.5
    boosted = ensemble.GradientBoostingRegressor(learning_rate=0.9, **SMALL)
    boosted.fit(FEATURES, np.where(is_rare, 2000, FEATURES[:, 0]))
    compilation = compiled(to_onnx(boosted, FEATURES[:1]), FEATURES[~is_rare, None])
    assert_close(compilation, 60, FEATURES[is_rare, None])


def test_a_refusal_names_only_a_few_of_an_isolation_forests_nodes():
    model = exported(ensemble.IsolationForest(n_estimators=12, max_samples=4, random_state=0), "none")
    with pytest.raises(EdgegenError, match=r"does not fit.* and 4 more\)"):
        compiled(model, FEATURES[:, None], ram=4)


def test_the_numbers_of_the_leaves_that_a_sample_reaches():
    """skl2onnx writes each leaf's number once for every class."""
    forest = ensemble.RandomForestClassifier(max_depth=3, **SMALL).fit(FEATURES, CLASSES)
    model = to_onnx(forest, FEATURES[:1], options={"zipmap": False, "decision_leaf": True})
    integer_model = compiled(model, FEATURES[:, None], output="decision_leaf").program.model
    np.testing.assert_array_equal(run_reference(integer_model, [FEATURES[:, None]])[0][:, 0], forest.apply(FEATURES))


def test_probit_is_refused_for_a_single_target_too():
    net = Net()
    y = stumps(net, net.input(1, 1), ["BRANCH_LEQ"], [0], post_transform="PROBIT")
    with pytest.raises(EdgegenError, match="PROBIT"):
        compiled(net.model(y), net.samples())


def test_tree_ensemble_with_a_set_of_categories():
    net = Net(opset=21)

    def tensor(*values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    y = net.TreeEnsemble(
        net.input(1, 2),
        domain=ML,
        n_targets=2,
        tree_roots=[0],
        nodes_modes=tensor(6, 1, dtype=np.uint8),
        nodes_featureids=[0, 1],
        nodes_splits=tensor(0, 2),
        membership_values=tensor(1, 4, 5, np.nan),
        nodes_trueleafs=[0, 1],
        nodes_truenodeids=[1, 0],
        nodes_falseleafs=[1, 1],
        nodes_falsenodeids=[2, 1],
        leaf_targetids=[0, 1, 1],
        leaf_weights=tensor(1, 2, -3),
    )
    model = net.model(y)
    (opset,) = (each for each in model.opset_import if each.domain == ML)
    opset.version = 5
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, 1, [1, 2]))
    pairs = [(category, value) for category in np.arange(0, 7, 0.5) for value in (1.5, 2, 2.5)]
    assert_same_as_onnxruntime(compiled(model, net.samples()), pairs)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back to itself"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "leads to no node"),
        ({"nodes_featureids": [5, 0, 0]}, "do not fit 2 features"),
        ({"target_ids": [0, 3]}, "do not fit 2 features and 1 scores"),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1 scores"),
    ],
)
def test_a_damaged_tree_is_refused(fault, words):
    net = Net()
    y = stumps(net, net.input(1, 2), ["BRANCH_LEQ"], [0], **fault)
    with pytest.raises(EdgegenError, match=words):
        compiled(net.model(y), net.samples())


@pytest.mark.parametrize(("scale", "is_wide"), [(-3.0, False), (None, True)])
def test_a_nan_takes_the_branch_for_a_missing_value(scale, is_wide):
    net, thresholds = Net(), [-1.5, 0.25, np.inf, -np.inf] * 2
    x = net.input(1, 1)
    x = x if scale is None else net.Scaler(x, domain=ML, offset=[0.125], scale=[scale])
    tracks = [each for is_true in ([0] * 4 + [1] * 4) * len(OLD_MODES) for each in (is_true, 0, 0)]
    modes = np.repeat(OLD_MODES, len(thresholds))
    y = stumps(net, x, modes, thresholds * len(OLD_MODES), nodes_missing_value_tracks_true=tracks)
    samples = net.samples()["x"]
    samples[::3] = np.nan
    if is_wide:  # these lie too near a threshold for int16
        samples[1::3] = 0.25 + samples[1::3] * 1e-5
    compilation = compiled(net.model(y), samples)
    assert compilation.program.model.graph.inputs[0].format.is_wide == is_wide
    assert_same_as_onnxruntime(compilation, [np.nan, -1e30, -1.5, 0, 0.25, 1, 1e30])


def test_missing_values_in_a_table_and_in_the_header(tmp_path):
    net = Net()
    y = stumps(net, net.input(1, 3), ["BRANCH_LEQ"] * 2, [-1, 1], nodes_missing_value_tracks_true=[1, 0, 0, 0, 0, 0])
    rows = ["0,,1,2", "1,NaN,,2", "2,0,,2", "3,-2.5,,", "4,NA,,2"]
    (table := tmp_path / "a.csv").write_text("\n".join(["id,a,b,c", *rows * 4]))
    job = [saved(tmp_path, net, y)[0], "--calibration", table]
    edgegen("run", *job, "--data", table, "--on", "host", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")[y][:5].tolist() == [[1, 0], [1, 0], [0, 1], [1, 1], [1, 0]]
    result = edgegen("verify", *job, "--layers", "--json").json
    assert result["sqnr_db"] > 80 and len(result["warnings"]) == 1  # about the column of ids
    edgegen("build", *job, "-o", tmp_path)
    header = (tmp_path / "net.h").read_text()
    assert "NET_INPUT_0_MAX 32766" in header and "NET_INPUT_0_MISSING 32767" in header


def test_a_nan_is_refused_where_another_layer_reads_the_input():
    net = Net()
    x = net.input(1, 1)
    with pytest.raises(EdgegenError, match="holds a NaN"):
        compiled(net.model(stumps(net, x, ["BRANCH_LEQ"], [0]), net.Neg(x)), np.full((8, 1, 1), np.nan))


@pytest.mark.parametrize("decades", [5, 30])
def test_features_that_span_decades(decades):
    random = np.random.default_rng(0)
    exponents = random.uniform(-0.5, 0.5, (700, 4))
    values = np.float32(10 ** (decades * exponents) * [1, 1, -1, 1])
    forest = ensemble.RandomForestRegressor(5, random_state=0).fit(values[:200], np.sin(9 * exponents[:200]).sum(1))
    compilation = compiled(to_onnx(forest, values[:1]), values[:200, None])
    assert compilation.program.model.inputs[0].is_float_order == (decades > 6)
    assert_close(compilation, 40, values[200:, None])
    if decades > 6:
        assert_same_as_onnxruntime(compilation, [*values[200:], [np.nan, -0.0, -1e38, 1e-44]])


def test_an_export_that_has_lost_the_ways_of_missing_values_is_warned_of():
    gappy = np.where(np.quantile(FEATURES, 0.9, axis=0) < FEATURES, np.nan, FEATURES)[:, None]
    model = exported(DecisionTreeClassifier(max_depth=3, random_state=0), "two")
    assert "missing-as-highest" in findings(compiled(model, gappy))
    assert "missing-as-highest" not in findings(compiled(model, FEATURES[:, None]))
