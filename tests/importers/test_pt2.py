"""Ordinary .pt2 files load without trust, and one that would run code does not."""

import dataclasses
import io
import json
import os
import pickle
import warnings
import zipfile

import pytest
import torch
import transformers
from torch.export import Dim

from torchferry.errors import UsageError
from torchferry.importers.load import load

PROGRAM = "models/model.json"
SAMPLES = "data/sample_inputs/model.pt"
WEIGHTS = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)
        self.offset = torch.arange(3.0)

    def forward(self, x, mode="sum"):
        return {"y": self.linear(x) + self.offset}


class Varied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = torch.nn.ModuleDict({"a-b c": torch.nn.Linear(4, 4)})
        self.stack = torch.nn.ModuleList([torch.nn.Linear(4, 4) for _ in range(3)])
        self.stack[1].weight = self.stack[0].weight
        self.register_buffer("nothing", torch.zeros(0, 4))

    def forward(self, x, y, *, extra):
        z = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))
        with torch.no_grad():
            z = torch.einsum("ij,kj->ik", z, self.parts["a-b c"].weight)
        for layer in self.stack[:2]:
            z = torch.nn.functional.gelu(layer(z), approximate="tanh")
        z = torch.cat([z, self.nothing]).masked_fill(z > 9, float("-inf"))
        return z[::2] * x.shape[0] ** 0.5 + extra["q r"], y.nonzero(), y[: x.shape[0] // 2]


class Archive:
    """A .pt2 file, taken apart to be edited."""

    def __init__(self, data):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            self.files = {n.partition("/")[2]: archive.read(n) for n in archive.namelist()}
        self.json = {n: json.loads(self.files.pop(n)) for n in (PROGRAM, WEIGHTS, CONSTANTS)}
        self.program = self.json[PROGRAM]
        self.module = self.program["graph_module"]
        self.call = self.module["module_call_graph"][0]["signature"]
        self.appended = []

    def replace(self, old, new):
        for name, document in self.json.items():
            self.json[name] = json.loads(json.dumps(document).replace(old, json.dumps(new)[1:-1]))

    def add_node(self, target, /, **arguments):
        inputs = [{"name": name, "arg": arg, "kind": 1} for name, arg in arguments.items()]
        node = {"target": target, "inputs": inputs, "outputs": [], "metadata": {}, "name": "added"}
        self.module["graph"]["nodes"].append(node)

    def write(self, path):
        documents = {name: json.dumps(document) for name, document in self.json.items()}
        with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
            for name, data in [*self.files.items(), *documents.items(), *self.appended]:
                archive.writestr(f"model/{name}", data)
        return path


class Marker:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)

    @property
    def code(self):
        return f"__import__('os').mkdir({self.path!r})"

    @property
    def saved(self):
        return torch_saved(self)


def torch_saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def saved(program):
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def small():
    shapes = ({0: Dim("n", min=1, max=9)}, None)
    return saved(torch.export.export(Small(), (torch.randn(2, 4), "sum"), dynamic_shapes=shapes))


def test_an_ordinary_file_keeps_its_values_bounds_and_examples(small, tmp_path):
    path = tmp_path / "My Net-2.pt2"
    path.write_bytes(small)
    source, reference = load(path), torch.export.load(path)
    assert source.name == "my_net_2"
    assert torch.equal(source.args[0], reference.example_inputs[0][0])
    assert [(r.lower, r.upper) for r in source.model.range_constraints.values()] == [(1, 9)]
    assert any("test_pt2.py" in n.meta.get("stack_trace", "") for n in source.model.graph.nodes)
    x = torch.randn(7, 4)
    assert torch.equal(source.model.module()(x, "sum")["y"], reference.module()(x, "sum")["y"])


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.newest_torch
def test_control_flow_guards_and_data_dependent_sizes_need_no_trust(decompose, tmp_path):
    model, extra = Varied(), {"q r": torch.randn(4)}
    shapes = {"x": {0: Dim.AUTO}, "y": {0: Dim.AUTO}, "extra": {"q r": None}}
    program = torch.export.export(
        model, (torch.randn(6, 4), torch.randn(7)), {"extra": extra}, dynamic_shapes=shapes
    )
    torch.export.save(program.run_decompositions() if decompose else program, tmp_path / "m.pt2")
    loaded = load(tmp_path / "m.pt2").model.run_decompositions().module()
    args = (torch.randn(10, 4), torch.randn(12))
    torch.testing.assert_close(loaded(*args, extra=extra), model(*args, extra=extra))


def test_a_transformer_loads_whether_or_not_its_output_class_is_imported(tmp_path):
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, use_cache=False
    )
    model, n = transformers.BertModel(config).eval(), Dim("n", min=1, max=32)
    example = (torch.ones(1, 5, dtype=torch.long), torch.ones(1, 5, dtype=torch.long))
    archive = Archive(saved(torch.export.export(model, example, dynamic_shapes=({1: n}, {1: n}))))
    args = (torch.arange(9)[None], torch.ones(1, 9, dtype=torch.long))
    expected = model(*args)
    output = load(archive.write(tmp_path / "known.pt2")).model.module()(*args)
    assert type(output) is type(expected)

    archive.replace("transformers.modeling_outputs.", "a_package_not_imported.")
    output = load(archive.write(tmp_path / "unknown.pt2")).model.module()(*args)
    torch.testing.assert_close(output, dict(expected))


def test_a_file_without_examples_has_no_args(small, tmp_path):
    archive = Archive(small)
    archive.files[SAMPLES] = b""
    assert load(archive.write(tmp_path / "m.pt2")).args is None


def pickled_weight(archive, marker):
    entry = archive.json[WEIGHTS]["config"]["linear.bias"]
    entry["use_pickle"] = True
    archive.files[f"data/weights/{entry['path_name']}"] = marker.saved


def pickled_constant(archive, marker):
    archive.json[CONSTANTS]["config"]["offset"]["use_pickle"] = "yes"
    archive.files["data/constants/tensor_0"] = marker.saved


def opaque_constant(archive, marker):
    entry = {"path_name": "opaque_obj_0", "is_param": False, "use_pickle": True}
    archive.json[CONSTANTS]["config"]["thing"] = entry | {"tensor_meta": None}
    archive.files["data/constants/opaque_obj_0"] = pickle.dumps(marker)


def pickled_samples(archive, marker):
    archive.files[SAMPLES] = torch_saved(((marker,), {}))


def legacy_weights(archive, marker):
    archive.files["data/weights/model.pt"] = marker.saved


def second_program(archive, marker):
    archive.files["models/other.json"] = json.dumps(archive.program)
    archive.files["data/sample_inputs/other.pt"] = marker.saved
    for index in (WEIGHTS, CONSTANTS):
        archive.files[index.replace("model_", "other_")] = json.dumps(archive.json[index])


def size_expression(archive, marker):
    size = archive.module["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]
    size["expr_str"] = f"{marker.code} or {size['expr_str']}"


def text_argument_of_a_size_function(archive, marker):
    size = archive.module["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]
    size["expr_str"] = f"Max({marker.code + ' or 1'!r}, {size['expr_str']})"


def guard(archive, marker):
    archive.program["guards_code"] = [f"{marker.code} is None"]


def parameter_name(archive, marker):
    # The name is split at dots, so the code has none.
    characters = "+".join(f"chr({ord(c)})" for c in marker.code)
    archive.replace("linear.bias", f'linear.b" if exec({characters}) else "weight')


def constant_text_input(archive, marker):
    archive.module["graph"]["inputs"][-1] = {"as_string": f"' + str({marker.code}) + '"}


def output_container(archive, module):
    context = {"default_factory_module": module, "default_factory_name": "x", "dict_context": ["y"]}
    spec = json.loads(archive.call["out_spec"])
    spec[1] |= {"type": "collections.defaultdict", "context": context}
    archive.call["out_spec"] = json.dumps(spec)


def output_key(archive, module):
    spec = json.loads(archive.call["out_spec"])
    spec[1]["context"] = json.dumps([{"__enum__": True, "fqn": f"{module}:x", "name": "y"}])
    archive.call["out_spec"] = json.dumps(spec)


def assert_refused(path):
    with pytest.raises(UsageError, match=r"could run code.*--trust"):
        load(path)


def use_unguarded(path):
    """What a caller of torch alone does; the edited file may well fail after the damage."""
    try:
        torch.export.load(path).module()(torch.randn(2, 4), "sum")
    except Exception as error:
        print(error)


@pytest.mark.parametrize(
    "edit",
    [
        pickled_weight,
        pickled_constant,
        opaque_constant,
        pickled_samples,
        legacy_weights,
        second_program,
        size_expression,
        text_argument_of_a_size_function,
        guard,
        parameter_name,
        constant_text_input,
    ],
)
def test_code_that_torch_would_run_is_refused(edit, small, tmp_path):
    archive, marker = Archive(small), tmp_path / "marker"
    edit(archive, Marker(marker))
    path = archive.write(tmp_path / "m.pt2")
    assert_refused(path)
    assert not marker.exists()
    use_unguarded(path)
    assert marker.exists()


@pytest.mark.parametrize("edit", [output_container, output_key])
def test_a_module_that_torch_would_import_is_refused(edit, small, tmp_path, monkeypatch):
    archive, marker, module = Archive(small), tmp_path / "marker", f"marks_{edit.__name__}"
    (tmp_path / f"{module}.py").write_text(Marker(marker).code)
    monkeypatch.syspath_prepend(tmp_path)
    edit(archive, module)
    path = archive.write(tmp_path / "m.pt2")
    assert_refused(path)
    assert not marker.exists()
    use_unguarded(path)
    assert marker.exists()


def test_the_oldest_layout_is_refused(small, tmp_path):
    path, marker = tmp_path / "m.pt2", tmp_path / "marker"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("version", "8.2")
        archive.writestr("serialized_exported_program.json", json.dumps(Archive(small).program))
        for part in ("state_dict", "constants", "example_inputs"):
            archive.writestr(f"serialized_{part}.pt", Marker(marker).saved)
    assert_refused(path)
    assert not marker.exists()
    use_unguarded(path)
    assert marker.exists()


def test_free_text_is_admitted_and_stays_text(small, tmp_path):
    archive, marker = Archive(small), tmp_path / "marker"
    code = Marker(marker).code
    text = f'File "a.py", line 1, in f\n{code}\n" + {code} + "\' + {code} + \'\r{code}'
    for node in archive.module["graph"]["nodes"]:
        node["metadata"] = dict.fromkeys(("stack_trace", "nn_module_stack", "custom"), text)
    archive.add_node(
        "torch.ops.aten._assert_scalar.default",
        self={"as_bool": True},
        assert_msg={"as_string": text},
    )
    program = load(archive.write(tmp_path / "m.pt2")).model
    assert program.run_decompositions().module()(torch.ones(2, 4), "sum")["y"].shape == (2, 3)
    assert not marker.exists()


def set_size(text):
    def edit(archive):
        archive.module["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = text

    return edit


def set_guard(text):
    return lambda archive: archive.program.update(guards_code=[text])


OUTSIDE_THE_ALLOW_LIST = {
    "python function": lambda a: a.add_node("torch.os.getpid"),
    "operator module": lambda a: a.add_node("_operator.attrgetter"),
    "file operator": lambda a: a.add_node("torch.ops.aten.from_file.default"),
    "script operator": lambda a: a.add_node("torch.ops.aten.save.default"),
    "operator attribute": lambda a: a.add_node("torch.ops.aten.add.overloads"),
    "operator argument": lambda a: a.add_node(
        "torch.ops.higher_order.with_effects", op={"as_operator": "torch.os.getpid"}
    ),
    "keyword": lambda a: a.add_node("torch.ops.higher_order.cond", **{"a=1, b": {"as_int": 1}}),
    "argument name": lambda a: a.call.update(forward_arg_names=["x", "mode=f()"]),
    "node name": lambda a: a.module["graph"]["nodes"][0].update(name="a = b"),
    "special attribute": lambda a: a.replace("linear.bias", "__class__.bias"),
    "text for a number": lambda a: a.add_node("_operator.neg", a={"as_int": "x"}),
    "unknown field": lambda a: a.program.update(hook="x"),
    "native library": lambda a: a.files.update({"data/aotinductor/model/model.so": b""}),
    "duplicate": lambda a: a.appended.append((SAMPLES, b"")),
    "case variant": lambda a: a.appended.append((SAMPLES.upper(), b"")),
    "weight elsewhere": lambda a: a.replace("weight_0", "../../extra/weight_0"),
    "sample key": lambda a: a.files.update({SAMPLES: torch_saved((({'"': 1},), {}))}),
    "size function": set_size("getattr(s0, s0)"),
    "size attribute": set_size("Symbol('s0').func"),
    "size text": set_size("Max('s0', Integer(1))"),
    "symbol name": set_size("Symbol('a b')"),
    "size comment": set_size("s0 #"),
    "guard function": set_guard("torch.os.getpid()"),
    "guard method": set_guard("L['x'].numpy().size()"),
    "guard quote": set_guard("L['\"'] == 1"),
}


@pytest.mark.parametrize("case", OUTSIDE_THE_ALLOW_LIST)
def test_what_is_not_known_to_be_plain_data_is_refused(case, small, tmp_path):
    archive = Archive(small)
    OUTSIDE_THE_ALLOW_LIST[case](archive)
    assert_refused(archive.write(tmp_path / "m.pt2"))


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


class Subtract(torch.nn.Module):
    def forward(self, pair):
        return pair.left - pair.right


def test_trust_loads_a_file_that_holds_objects(tmp_path):
    torch.export.register_dataclass(Pair, serialized_type_name="tests.Pair")
    pair = Pair(torch.randn(3), torch.randn(3))
    torch.export.save(torch.export.export(Subtract(), (pair,)), tmp_path / "m.pt2")
    assert_refused(tmp_path / "m.pt2")
    source = load(tmp_path / "m.pt2", trust=True)
    assert torch.equal(source.model.module()(*source.args), pair.left - pair.right)


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "pt2")
    return buffer.getvalue()


def with_a_flipped_weight(data):
    offset = data.index(Archive(data).files["data/weights/weight_0"])
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: torch_saved({}), "torch.save checkpoint"),
        (lambda data: zipped("notes.txt"), "a zip file, but not"),
        (lambda data: zipped("m/archive_format"), "no exported program"),
        (with_a_flipped_weight, "damaged.*CRC"),
    ],
)
def test_other_files_are_named_for_what_they_are(make, message, trust, small, tmp_path):
    (tmp_path / "m.pt2").write_bytes(make(small))
    with pytest.raises(UsageError, match=message):
        load(tmp_path / "m.pt2", trust)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda a: a.files.pop("data/weights/weight_0"), "lacks data/weights/weight_0"),
        (lambda a: a.files.update({"data/weights/weight_0": b""}), "no values for 'linear.weight'"),
        (lambda a: a.files.update({"data/weights/weight_0": bytes(8)}), "out of bounds"),
        (lambda a: a.program["schema_version"].update(major=99), "schema version"),
        (lambda a: a.program.pop("graph_module"), "graph_module"),
    ],
)
def test_a_damaged_program_is_an_error_with_its_cause(edit, message, small, tmp_path):
    archive = Archive(small)
    edit(archive)
    with pytest.raises(UsageError, match=f"damaged.*{message}"):
        load(archive.write(tmp_path / "m.pt2"))
