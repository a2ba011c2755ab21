"""`tiercel.quantize`: its layers, their format, and the ways that they are run and saved."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import architectures
import tiercel
from compare import check, counting, relative_error
from exporting import command, save
from marked import assert_replays, settled
from tiercel._quantizing import codes, op

widths = pytest.mark.parametrize("bits", [4, 8])
MOST_ERROR = {4: 0.09, 8: 0.012}


def llama():
    return architectures.transformer("llama", transformers.AutoModelForCausalLM).eval()


def mlp():
    return nn.Sequential(nn.Linear(70, 45), nn.GELU(), nn.Linear(45, 33, bias=False)).eval()


@widths
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_a_layer_has_one_answer_on_every_tier(bits, dtype):
    layer = nn.Linear(70, 45, dtype=dtype)
    x = torch.randn(2, 7, 70, dtype=dtype)
    floats = layer(x)
    assert tiercel.quantize(layer, bits) is layer
    assert relative_error(layer(x), floats) < MOST_ERROR[bits]
    packed = layer.packed_weight
    reference = op.in_pytorch(x, packed.codes, packed.scales, 70, 45, layer.bias)
    torch.testing.assert_close(layer(x).float(), reference.float(), rtol=max(torch.finfo(dtype).eps, 1e-5), atol=1e-5)
    check(layer, x, exact=True)
    assert torch.equal(assert_replays(settled(lambda x: layer(x), x), x), layer(x))


@pytest.mark.parametrize("isa", ["portable", "wide"])
@widths
def test_other_instruction_sets_give_the_same_bits(bits, isa, monkeypatch):
    layer, x = tiercel.quantize(nn.Linear(96, 80), bits), torch.randn(9, 96)
    want = layer(x)
    monkeypatch.setenv("TIERCEL_ISA", isa)
    assert torch.equal(assert_replays(settled(lambda x: layer(x), x, tier="optimized"), x), want)


def rounded_plainly(groups):
    low, step = groups.amin(-1, keepdim=True), (groups.amax(-1, keepdim=True) - groups.amin(-1, keepdim=True)) / 15
    return ((groups - low) / step).round() * step + low


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_four_bits_are_no_worse_than_plain_rounding(scale):
    weight = torch.randn(1, 64, 256) * torch.rand(64, 1) ** 4 * scale
    ours = codes.decode(*codes.encode(weight, 4), 256, 64)
    assert relative_error(ours, weight) < relative_error(rounded_plainly(weight.view(-1, 32)).view_as(weight), weight)


@widths
@pytest.mark.parametrize("value", [0.0, 0.37, -5.0])
def test_a_constant_weight_stays_near(bits, value):
    decoded = codes.decode(*codes.encode(torch.full([1, 33, 40], value), bits), 40, 33)
    torch.testing.assert_close(decoded, torch.full([1, 33, 40], value), rtol=0.04, atol=0)


def test_version_1_of_the_format_means_what_it_did():
    words = torch.zeros(1, 1, 1, 4, 32, dtype=torch.int32)
    words[0, 0, 0, 1, 2] = 0x7F3B_5D19
    scales = torch.full([1, 1, 1, 32], 0x7E80 | 5, dtype=torch.int16)  # A scale of 0.75, and a zero of 2.5.
    want = (torch.tensor([9, 13, 11, 15, 1, 5, 3, 7]) - 2.5) * 0.75
    assert torch.equal(codes.decode(words, scales, 32, 32)[0, 2, 8:16], want)
    torch.testing.assert_close(op.quantized_linear(torch.eye(32), words, scales, 32, 32)[8:16, 2], want)
    words = torch.zeros(1, 1, 1, 8, 32, dtype=torch.int32)
    words[0, 0, 0, 1, 2] = 0x7F80_FF01
    want = (torch.tensor([1, 128, 255, 127]) - 128) * 0.75
    assert torch.equal(codes.decode(words, scales - 5, 32, 32)[0, 2, 4:8], want)


def test_a_row_that_is_not_finite_spoils_no_other():
    layer, x = tiercel.quantize(nn.Linear(64, 40)), torch.randn(4, 64)
    x[1, 3], x[2, 50] = torch.nan, torch.inf
    assert layer(x).isfinite().all(1).tolist() == layer(x).isfinite().any(1).tolist() == [True, False, False, True]
    assert layer(x[:0]).shape == (0, 40)


def test_tied_embeddings_stay_one_weight_of_eight_bits():
    model = llama()
    model.lm_head.weight = model.model.embed_tokens.weight
    tiercel.quantize(model, 4)
    assert model.lm_head.packed_weight is model.model.embed_tokens.packed_weight
    assert (model.lm_head.packed_weight.bits, model.model.layers[0].mlp.up_proj.packed_weight.bits) == (8, 4)
    twin = copy.deepcopy(model)
    assert twin.lm_head.packed_weight is twin.model.embed_tokens.packed_weight is not model.lm_head.packed_weight


def test_an_embedding_gives_its_decoded_rows_and_checks_them():
    table, ids = tiercel.quantize(nn.Embedding(50, 45)), torch.tensor([[0, 49, 31], [32, 7, 7]])
    assert torch.equal(table(ids), table.weight[ids])
    check(table, ids, exact=True)
    for stray in (-1, 50):
        with pytest.raises(IndexError):
            table(torch.tensor([stray]))


KINDS = "llama gpt2 gemma3_text opt falcon mixtral qwen2_moe gpt_oss llama4_text mamba rwkv"


@pytest.mark.parametrize("kind", KINDS.split())
def test_an_architecture_means_its_decoded_weights(kind):
    model = architectures.transformer(kind, transformers.AutoModelForCausalLM).eval()
    floats, ids = copy.deepcopy(model), torch.randint(3, 99, (2, 9))
    tiercel.quantize(model, 8)
    assert sum(x.nbytes for x in model.state_dict().values()) < sum(x.nbytes for x in floats.state_dict().values())
    plain = model(ids, use_cache=False).logits
    assert relative_error(plain, floats(ids, use_cache=False).logits) < 0.05
    tiercel.jit(model)
    for _ in range(3):
        with counting() as gained:
            assert relative_error(model(ids, use_cache=False).logits, plain) < 5e-3
    assert not gained.host_ops
    assert kind == "rwkv" or sum(gained.calls.values()) == 1


def test_it_says_what_it_left_alone(caplog):
    model = nn.ModuleDict(
        {"fit": nn.Linear(32, 32), "tiny": nn.Linear(32, 3), "image": nn.Conv2d(3, 3, 3), "broken": nn.Linear(32, 32)}
    )
    model.broken.weight[0, 0] = torch.nan
    tiercel.quantize(model)
    assert [message.partition("alone ")[2] for message in caplog.messages] == [
        "(too small to gain): tiny.weight",
        "(not that of a linear layer, an embedding or experts): image.weight",
        "(not finite): broken.weight",
    ]
    assert [type(layer).__name__ for layer in model.values()] == ["QuantizedLinear", "Linear", "Conv2d", "Linear"]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="bits must be 4 or 8, but is 3"):
        tiercel.quantize(mlp(), bits=3)
    with pytest.raises(TypeError, match="takes a module"):
        tiercel.quantize(torch.ones(3))
    model = tiercel.quantize(tiercel.quantize(mlp(), 4), 4)
    with pytest.raises(ValueError, match="already quantised to 4 bits"):
        tiercel.quantize(model, 8)
    with pytest.raises(RuntimeError, match="expected 70 features"):
        model(torch.ones(2, 64))


WRITES = [
    lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(40, 32))),
    lambda layer: setattr(layer.weight, "data", torch.ones(40, 32)),
    lambda layer: layer.weight.data.zero_(),
    lambda layer: layer.weight.detach().mul_(2),
    lambda layer: layer.weight.__setitem__(3, 0),
    lambda layer: torch.add(layer.weight, 1, out=layer.weight),
    lambda layer: layer.weight[3].zero_(),
    lambda layer: layer.weight.data[2:4, :8].T.add_(1),
    lambda layer: layer.weight[3].__setitem__(0, 1),
    lambda layer: layer.weight.chunk(2)[1].view(-1).copy_(torch.ones(640)),
    lambda layer: layer.weight.unsafe_chunk(2)[0].zero_(),
    lambda layer: layer.weight[0].apply_(abs),
    lambda layer: torch.compile(lambda: layer.weight.zero_(), backend="tiercel")(),
    lambda layer: torch.compile(lambda x: layer.weight[0].add_(x) * 2, backend="tiercel")(torch.ones(32)),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_weight_is_refused(write):
    with pytest.raises(RuntimeError, match="cannot be changed"):
        write(tiercel.quantize(nn.Linear(32, 40)))


@pytest.mark.parametrize("view", [lambda w: w, lambda w: w[3], lambda w: w.T[2:4], lambda w: w.chunk(2)[1]])
@pytest.mark.parametrize("engine", [tiercel.jit, torch.compile(backend="tiercel")], ids=["jit", "backend"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_weight_that_compiled_code_returns_still_refuses_writes(view, engine, mode):
    layer, x = tiercel.quantize(nn.Linear(32, 40)), torch.ones(1, 32)
    compiled = engine(lambda x: (layer(x), view(layer.weight), view(layer.weight) * 1))
    with mode():
        for _ in range(5):
            _, weight, copy = compiled(x)
            assert torch.equal(weight, view(layer.weight))
            assert torch.equal(copy.mul_(2), weight * 2)
            with pytest.raises(RuntimeError, match="cannot be changed"):
                weight.zero_()


def test_a_weight_is_read_but_not_written_after_a_graph_break():
    layer, x = tiercel.quantize(nn.Linear(32, 40)), torch.ones(32)

    @torch.compile(backend="tiercel")
    def broken(x, prunes):
        row = layer.weight[3]
        torch._dynamo.graph_break()
        return (row.zero_() if prunes else row) + x

    assert torch.equal(broken(x, False), layer.weight[3] + x)
    with pytest.raises(RuntimeError, match="cannot be changed"):
        broken(x, True)


def test_a_write_that_a_marked_function_first_makes_while_it_is_recorded_is_refused():
    layer, x = tiercel.quantize(nn.Linear(32, 40)), torch.ones(1, 32)

    def pruned(x, prunes):
        if prunes:
            layer.weight[0].zero_()
        return x @ layer.weight.T

    marked = settled(pruned, x, False)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="cannot be changed"), torch.no_grad():
            marked(x, True)
    row = layer.weight[3]
    reads_a_kept_view = tiercel.jit(lambda x: x * row)
    assert all(torch.equal(reads_a_kept_view(x), x * row) for _ in range(4))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_view_of_a_weight_is_read_as_usual_and_a_copy_may_be_written(mode):
    layer = tiercel.quantize(nn.Linear(32, 40))
    floats = layer.weight.clone()
    with mode():
        assert torch.equal(layer.weight.detach(), floats)
        assert layer.weight[3, 2:5].tolist() == floats[3, 2:5].tolist()
        assert float(layer.weight[1, 1]) == float(floats[1, 1])
        assert f"{layer.weight[1, 1]:.3f}" == f"{floats[1, 1]:.3f}"
        assert torch.tensor([layer.weight[0, 0], layer.weight[0, 1]]).tolist() == floats[0, :2].tolist()
        assert torch.equal(torch.from_dlpack(layer.weight), floats)
        assert not layer.weight[2].numpy().flags.writeable
        pairs = [torch.view_as_complex(x.view(40, 16, 2)).conj() * 1 for x in (layer.weight, floats)]
        assert torch.equal(*pairs)
        assert torch.equal(layer.weight.T.contiguous().mul_(2), 2 * floats.T)
        assert torch.equal(layer.weight[0].double().add_(1), floats[0].double() + 1)
        assert torch.equal(torch.compile(torch.mul, backend="tiercel")(layer.weight[0], 2), 2 * floats[0])
        row, x = lambda x: layer.weight[3] * x, torch.ones(32)
        assert torch.equal(assert_replays(settled(row, x), x), floats[3])


def test_embeddings_cannot_be_resized():
    model = tiercel.quantize(llama())
    with pytest.raises(RuntimeError, match="cannot be changed"):
        model.resize_token_embeddings(120)
    assert model.model.embed_tokens.num_embeddings == 99


@widths
@pytest.mark.parametrize("rows", [1, 20])
def test_a_program_may_read_a_weight(bits, rows):
    layer, x = tiercel.quantize(nn.Linear(64, 96), bits), torch.randn(rows, 64)
    floats = codes.decode(layer.packed_weight.codes, layer.packed_weight.scales, 64, 96)[0]
    assert torch.equal(layer.weight, floats)

    def reads(x):
        return x.to(layer.weight.dtype) @ layer.weight.T + layer.weight[:, 0] * layer.weight.shape[0]

    want = x @ floats.T + floats[:, 0] * 96
    torch.testing.assert_close(assert_replays(settled(reads, x), x), want)
    check(reads, x)


def test_to_ask_for_a_dtype_decodes_nothing(monkeypatch):
    model = tiercel.quantize(mlp())
    monkeypatch.setattr(op, "kernel_for", None)
    assert (model[0].weight.dtype, model.type(torch.bfloat16)[0].weight.dtype) == (torch.float32, torch.bfloat16)
    assert model(torch.ones(70).bfloat16()).dtype == torch.bfloat16


@pytest.mark.parametrize("kind", ["olmo", "mixtral"])
def test_transformers_own_methods_work(kind, tmp_path):
    model = tiercel.quantize(architectures.transformer(kind, transformers.AutoModelForCausalLM).eval())
    assert model.generate(torch.tensor([[5, 6]]), min_new_tokens=2, max_new_tokens=2).shape == (1, 4)
    model.save_pretrained(tmp_path, save_original_format=False)
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    model.save_pretrained(tmp_path)


@widths
def test_it_is_saved_and_loaded_through_safetensors(bits, tmp_path):
    model, ids = tiercel.quantize(llama(), bits), torch.randint(99, (1, 5))
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    other = tiercel.quantize(llama(), bits)
    other.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert torch.equal(other(ids).logits, model(ids).logits)
    assert torch.equal(pickle.loads(pickle.dumps(model))(ids).logits, model(ids).logits)


def test_a_checkpoint_of_another_form_is_refused(tmp_path):
    model = tiercel.quantize(mlp(), 4)
    state = model.state_dict()
    with pytest.raises(RuntimeError, match=r"0.weight is not quantised"):
        model.load_state_dict(mlp().state_dict())
    with pytest.raises(RuntimeError, match="bits and sizes"):
        tiercel.quantize(mlp(), 8).load_state_dict(state)
    state["0.weight"][0] = 2
    with pytest.raises(RuntimeError, match="version 2"):
        model.load_state_dict(state)
    tiercel.quantize(llama()).save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


@pytest.mark.parametrize(("kind", "decomposed"), [("gpt2", False), ("mixtral", True)])
def test_it_is_exported_and_runs_with_no_python(kind, decomposed, tmp_path):
    model = Logits(tiercel.quantize(architectures.transformer(kind, transformers.AutoModelForCausalLM).eval()))
    sizes = {"ids": {1: torch.export.Dim.AUTO}}
    path = save(tmp_path / "model.pt2", model, torch.randint(99, (1, 5)), decomposed=decomposed, dynamic=sizes)
    ids = torch.randint(99, (1, 8))
    safetensors.torch.save_file({"ids": ids}, tmp_path / "in.safetensors")
    command("run", path, "-i", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors", "--repeat", 3)
    (got,) = safetensors.torch.load_file(tmp_path / "out.safetensors").values()
    assert relative_error(got, model(ids)) < 5e-3


def test_gradients_pass_through_it():
    layer, x = tiercel.quantize(nn.Linear(70, 45)), torch.randn(3, 70, requires_grad=True)
    with torch.enable_grad():
        of_input, of_bias = torch.autograd.grad(layer(x).sum(), [x, layer.bias])
    torch.testing.assert_close((of_input[0], of_bias), (layer.weight.sum(0), torch.full([45], 3.0)))
