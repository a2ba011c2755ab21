"""The recipes of docs/recipes.md, once settled. Each time has the library's own work in it, such as tokenizing."""

import contextlib
import copy
import io
import logging
import statistics
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from measuring import Engine, Row, in_new_process, milliseconds, outruns, require_agreement, settle, table

ROUNDS = 7
WORDS = ("the", "film", "was", "long", "but", "never", "dull", "and", "its", "actors", "were", "very", "fine")
# The same work in eager, and through Tiercel. Each gives tensors.
Pair = tuple[Engine, Engine]


def sentences(count: int, most_words: int) -> list[str]:
    lengths = torch.randint(4, most_words + 1, (count,)).tolist()
    return [" ".join(WORDS[place] for place in torch.randint(len(WORDS), (length,))) for length in lengths]


def inference(model: nn.Module, work: Engine) -> Pair:
    import tiercel

    tiercel.jit(model)
    return tiercel.disabled()(work), work


def training(model: nn.Module, epoch_of: Callable[[nn.Module], Engine]) -> Pair:
    twin = copy.deepcopy(model)
    model.compile(backend="tiercel")
    return torch.enable_grad()(epoch_of(twin)), torch.enable_grad()(epoch_of(model))


def pipeline() -> Pair:
    """Eight reviews, one at a time."""
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify, reviews = transformers.pipeline("text-classification", name, device="cpu"), sentences(8, 30)
    return inference(classify.model, lambda: torch.tensor([each["score"] for each in classify(reviews)]))


def sentence_transformers() -> Pair:
    """Sixteen queries, one at a time."""
    from sentence_transformers import SentenceTransformer

    model, queries = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu"), sentences(16, 12)
    return inference(model, lambda: [model.encode(query, convert_to_tensor=True) for query in queries])


def timm() -> Pair:
    """A batch of two images."""
    from timm import create_model

    model, images = create_model("resnet18.a1_in1k", pretrained=True).eval(), torch.randn(2, 3, 224, 224)
    return inference(model, lambda: model(images))


def diffusers() -> Pair:
    """An image, in five steps."""
    from diffusers import DDIMPipeline

    draw = DDIMPipeline.from_pretrained("google/ddpm-cifar10-32")

    def work() -> torch.Tensor:
        return torch.from_numpy(draw(num_inference_steps=5, generator=torch.manual_seed(0), output_type="np").images)

    return inference(draw.unet, work)


def trainer() -> Pair:
    """Eight steps, each on 16 reviews of 64 tokens."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    name = "google/bert_uncased_L-2_H-128_A-2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    data = [
        {**tokenizer(text, padding="max_length", max_length=64), "label": int(text.endswith("fine"))}
        for text in sentences(128, 60)
    ]
    settings = TrainingArguments(
        "tuned", num_train_epochs=1, per_device_train_batch_size=16, save_strategy="no", use_cpu=True
    )

    def epoch_of(model: nn.Module) -> Engine:
        return lambda: torch.tensor(Trainer(model, settings, train_dataset=data).train().training_loss)

    model = AutoModelForSequenceClassification.from_pretrained(name, problem_type="single_label_classification")
    return training(model, epoch_of)


def lightning() -> Pair:
    """32 steps, each on 64 images."""
    from lightning import LightningModule, Trainer

    class Classifier(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            features = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
            self.layers = nn.Sequential(*features, nn.Flatten(), nn.Linear(2704, 10))

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.layers(images)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=0.01)

    data = DataLoader(TensorDataset(torch.randn(2048, 1, 28, 28), torch.randint(10, (2048,))), batch_size=64)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)

    def epoch(model: Any) -> torch.Tensor:
        Trainer(max_epochs=1, accelerator="cpu", **quiet).fit(model, data)
        return nn.utils.parameters_to_vector(model.parameters()).detach()

    return training(Classifier(), lambda model: lambda: epoch(model))


def times(recipe: Callable[[], Pair]) -> Row:
    # The libraries' notices and progress bars would break up the table.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        eager, ours = recipe()
        for _ in range(3):
            require_agreement(recipe.__name__, ours, eager, ())
        for _ in range(2):
            settle(ours)
        rounds = [(milliseconds(eager, ()), milliseconds(ours, ())) for _ in range(ROUNDS)]
    plain, compiled = map(statistics.median, zip(*rounds, strict=True))
    return {"eager": plain, "tiercel": compiled, "speed-up": plain / compiled}


def recipes() -> bool:
    every = (pipeline, sentence_transformers, timm, diffusers, trainer, lightning)
    rows = table("a recipe's work, ms", ((recipe.__name__, in_new_process(times, recipe)) for recipe in every))
    return outruns(rows, ["eager"], 1.2, 1)
