"""What a run says about its result, and that it loses nothing."""

import contextlib
import html
import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from sklearn.utils.class_weight import compute_class_weight
from user_files import (
    NETWORK,
    SMALL,
    WHET,
    class_folders,
    evaluate,
    finetune,
    photo,
    run,
    save,
    warnings_in,
    write,
)

pytestmark = pytest.mark.usefixtures("in_scratch")


def warns(done, *pieces):
    return any(all(piece in line for piece in pieces) for line in warnings_in(done))


def recipe(directory="tuned"):
    with safe_open(f"{directory}/checkpoint.safetensors", "np") as file:
        return json.loads(file.metadata()["whet"])["run"]["recipe"]


def test_a_good_run_says_what_it_understood_and_warns_of_nothing():
    class_folders("d", cat=20, dog=30)
    done = finetune("d", "--epochs", 12, "--batch", 8)
    assert not warnings_in(done)
    for line in [
        *run("data", "d").stdout.splitlines()[:-1],
        "the model takes 32x32",
        "crops of 35%",
    ]:
        assert line in done.stderr
    assert "      24       6  dog" in done.stderr


def test_a_useless_model_is_called_so_at_the_top_of_its_report():
    for name in "a", "<b>":
        for i in range(30):
            photo(f"d/{name}/{i}.png")
    done = finetune("d", "--epochs", 2, "--lr", 0, "--quiet")
    assert warns(done, "0.500 of always giving the commonest")
    assert warns(done, "never predicted", "--class-weights balanced")
    page = Path("tuned/report.html").read_text()
    top = page[: page.index("<h2>")]
    assert all(line in html.unescape(top) for line in warnings_in(done)) and "<b>;" not in top
    assert "optimizer <dd>adamw" in page and "epochs <dd>2" in page


def test_other_reasons_for_distrust():
    class_folders("d", cat=10, dog=10, rare=1)
    assert warns(finetune("d", "--epochs", 1), "no validation images", "rare")
    assert warns(finetune("d", "--epochs", 2, "--lr", 3, output="a"), "validation loss", "--lr")
    assert warns(finetune("d", "--epochs", 1, "--batch", 2, output="b"), "BatchNorm")
    frozen = finetune("d", "--epochs", 1, "--batch", 2, "--freeze", "backbone", output="c")
    assert not warns(frozen, "BatchNorm")
    class_folders("e/train", cat=5, ant=5)
    class_folders("e/val", cat=2, ant=2, bee=2)
    again = finetune("e", "--epochs", 1, model="tuned", output="again")
    assert warns(again, "forget them: dog, rare;") and warns(again, "no training images", "bee")
    assert "gives 0" in finetune("d", "--class-weights", "0,0,0", output="f", status=1).stderr


def test_eval_shows_its_mistakes():
    class_folders("d", cat=20, dog=20)
    finetune("d", "--epochs", 12, "--batch", 8)
    class_folders("e", cat=3, dog=4)
    photo("e/cat/odd.png", 1)
    report = evaluate("e", "-o", "scores")
    assert [(row["file"], row["true"], row["predicted"]) for row in report["mistakes"]] == [
        ("e/cat/odd.png", ["cat"], ["dog"])
    ]
    assert report["baseline"] == 0.5
    assert "cat/odd.png" in Path("scores/report.html").read_text()
    lines = [line.split() for line in run("eval", "tuned", "e").stdout.splitlines()]
    assert ["3", "1", "#1", "cat"] in lines and ["0", "4", "#2", "dog"] in lines
    assert ["e/cat/odd.png:", "cat,", "predicted", "as", "dog"] in lines
    assert "would be lost" in run("eval", "tuned", "e", "-o", "tuned", status=1).stderr


def test_class_weights():
    class_folders("d/train", **{"a,b": 12, "c": 3, "d=e": 5})
    class_folders("d/val", c=1)
    truth = np.repeat([0, 1, 2], [12, 3, 5])
    balanced = compute_class_weight("balanced", classes=np.arange(3), y=truth)
    for text, expected in ("balanced", balanced), ("d=e=4,A,B=0.5", [0.5, 1, 4]):
        finetune("d", "--epochs", 1, "--class-weights", text, "--overwrite")
        assert recipe()["class_weights"] == pytest.approx(expected)
    finetune("d", "--resume", "--epochs", 2, "--class-weights", text)
    assert "--class-weights" in finetune("d", "--resume", "--class-weights", "c=2", status=1).stderr
    wrong = finetune("d", "--class-weights", "f=2", output="other", status=1)
    assert "names 'f', and the classes are a,b, c, d=e" in wrong.stderr


def test_the_input_model_is_never_replaced():
    class_folders("d", cat=5, dog=5)
    finetune("d", "--epochs", 1)
    os.mkdir("m")
    run("export", "tuned", "-o", "m/model.onnx")
    os.symlink("tuned", "link")
    before = {path: path.read_bytes() for path in Path().glob("[tm]*/*")}
    for model, output in [
        ("m/model.onnx", "m"),
        ("tuned", "link"),
        ("tuned/checkpoint.safetensors", "tuned/"),
    ]:
        done = finetune("d", "--overwrite", model=model, output=output, status=1)
        assert "is the input model" in done.stderr
    run("export", "m/model.onnx", "-o", "m/./model.onnx", status=1)
    assert before == {path: path.read_bytes() for path in Path().glob("[tm]*/*")}


@contextlib.contextmanager
def start(*options, **streams):
    """A run that goes on until it is stopped, once its first epoch has ended."""
    words = [WHET, "finetune", NETWORK, "d", "-o", "tuned", *SMALL, "--epochs", "100000", "-q"]
    # The tests may themselves run under nohup, which whet would respect.
    words = ["env", "--default-signal=HUP", *words, *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE, **streams) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            assert process.stdout.readline().startswith(b"epoch")
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_the_directory_is_locked_and_cleared():
    class_folders("d", cat=5, dog=5)
    run("export", NETWORK, "--size", 32, "-o", "net.onnx")
    finetune("d", "--epochs", 1, model="net.onnx")
    write("tuned/notes.txt", "mine")
    with start("--overwrite") as process:
        for option in "--overwrite", "--resume":
            finetune("d", option, "--epochs", 1, status=1)
        assert "another run" in finetune("d", "--overwrite", status=1).stderr
        process.kill()
    left = {name for name in os.listdir("tuned") if not name.endswith(".part")}
    assert left == {"metrics.jsonl", "notes.txt"}
    assert "no checkpoint" in finetune("d", "--resume", status=1).stderr


@pytest.mark.parametrize("signals", [[signal.SIGHUP], [signal.SIGTERM, signal.SIGTERM], []])
def test_every_polite_end_leaves_a_checkpoint(signals):
    class_folders("d", cat=5, dog=5)
    with start(stderr=subprocess.STDOUT) as process:
        for number in signals:
            process.send_signal(number)
            time.sleep(0.002)
        if signals:
            process.stdout.read()
        process.stdout.close()
        assert process.wait(60) == 1
    assert recipe()["epochs"] == 100000


def listed(swap=(), val=range(16, 20)):
    for name, numbers in ("train", range(16)), ("val", val):
        write(f"d/{name}.csv", "".join(f"{i}.png,c{(i + (i in swap)) % 2}\n" for i in numbers))


def test_resuming_notices_other_labels_and_splits():
    for i in range(21):
        photo(f"d/{i}.png", i % 2)
    listed()
    finetune("d", "--epochs", 1)
    for change, said in [
        ({"swap": [3]}, "label of d/3.png has changed"),
        ({"swap": [17]}, "label of d/17.png has changed"),
        ({"val": range(17, 21)}, "d/20.png is new"),
        ({"val": range(16, 19)}, "1 validation images are gone"),
    ]:
        listed(**change)
        assert said in finetune("d", "--resume", "--epochs", 2, status=1).stderr
    listed()
    os.rename("d", "moved")
    finetune("moved", "--resume", "--epochs", 2)


def test_resuming_notices_a_changed_mask():
    for i in range(5):
        photo(f"d/images/{i}.png")
        save(f"d/masks/{i}.png", np.tri(32, dtype=np.uint8))
    finetune("d", "--epochs", 1)
    save("d/masks/2.png", np.tri(32, k=1, dtype=np.uint8))
    assert "mask of d/images/2.png" in finetune("d", "--resume", status=1).stderr


def test_resuming_keeps_its_split_without_the_seed_or_a_file():
    """With a rate of 0 and a frozen backbone, only other validation images change the loss."""
    class_folders("d", cat=20, dog=20)
    options = "--lr", 0, "--freeze", "backbone", "--json"
    first = json.loads(finetune("d", "--epochs", 1, "--seed", 5, *options).stdout)
    held_out = evaluate("d", "--split", "val", "--seed", 5)["mistakes"]
    # An untrained model gets all of one class wrong, which lists that class's held-out images.
    assert len(held_out) == 4
    files = {row["file"] for row in held_out}
    folder = Path(held_out[0]["file"]).parent
    next(path for path in sorted(folder.iterdir()) if str(path) not in files).unlink()
    done = finetune("d", "--resume", "--epochs", 2, "--json")
    assert warns(done, "1 of the checkpoint's images")
    assert json.loads(done.stdout)["val_loss"] == first["val_loss"]


def test_a_file_that_vanishes_costs_no_steps():
    class_folders("d/train", cat=5, dog=5)
    class_folders("d/val", cat=2, dog=2)
    with start("--image-cache", "0", stderr=subprocess.PIPE) as process:
        os.remove("d/train/cat/2.png")
        assert b"--resume --skip-bad" in process.communicate(timeout=60)[1]
    epochs = len(Path("tuned/metrics.jsonl").read_text().splitlines()) + 1
    finetune("d", "--resume", "--skip-bad", "--epochs", epochs)


def test_an_option_at_its_default_counts_as_given():
    class_folders("d", cat=5, dog=5)
    finetune("d", "--epochs", 1, "--optimizer", "sgd", "--warmup", 0.3, "--fit", "stretch")
    for option, said in [
        (("--optimizer", "adamw"), "optimizer sgd, not adamw; leave --optimizer out"),
        (("--warmup", 0.1), "warmup 0.3, not 0.1"),
        (("--fit", "crop"), "another fit"),
        (("--size", 224), "another size"),
    ]:
        assert said in finetune("d", "--resume", *option, status=1).stderr
    run("finetune", NETWORK, "d", "-o", "tuned", "--resume", "--epochs", 2, "--fit", "stretch")


def test_default_rates_suit_what_is_trained():
    class_folders("d", cat=5, dog=5)
    run("export", "vit_tiny_patch16_224:depth=10%", "--size", 32, "-o", "vit.onnx")
    for options, expected in [
        ((), (2e-5, 100)),
        (("--lr", 1e-4), (1e-4, 10)),
        (("--freeze", "backbone"), (5e-4, 10)),
    ]:
        finetune("d", "--epochs", 1, "--overwrite", *options, model="vit.onnx")
        assert (recipe()["rate"], recipe()["head_rate_factor"]) == expected
