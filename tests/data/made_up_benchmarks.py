"""Small copies of the benchmarks, in their publishers' layouts."""

import gzip
import hashlib
import struct

import numpy as np
from PIL import Image

from labcore.data.catalogue import arrays


def md5(content):
    return hashlib.md5(content).hexdigest()


def paint(path, shade, size=(12, 9)):
    """An image of one shade, by which a test knows it again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade,) * 3).save(path, "PNG")


def shades(split):
    return list(zip(split.x[:, 0, 0, 0].tolist(), split.y.tolist(), strict=True))


def idx_files(monkeypatch, name, seed):
    """Gzipped files that stand for the published ones, and their training images."""
    rng, contents = np.random.default_rng(seed), []
    images = rng.integers(0, 256, (2, 20, 28, 28), np.uint8)
    for split in images:
        labels = rng.permutation(20).astype(np.uint8) % 10
        contents.append(struct.pack(">4i", 2051, 20, 28, 28) + split.tobytes())
        contents.append(struct.pack(">2i", 2049, 20) + labels.tobytes())
    monkeypatch.setitem(arrays.CONTENT_MD5, name, tuple(map(md5, contents)))
    names = [f"{file}.gz" for file in arrays.MNIST_FILES]
    return dict(zip(names, map(gzip.compress, contents), strict=True)), images[0]


def write_all(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def class_folders(root, classes, tested="test"):
    for label, name in enumerate(classes):
        paint(root / "train" / name / "a.JPEG", label % 100)
        paint(root / tested / name / "b.JPEG", 100 + label % 100)
    return root


def tiny_imagenet(root):
    for shade, wnid in ((30, "n03126707"), (10, "n01443537"), (20, "n02012849")):
        paint(root / "train" / wnid / "images" / f"{wnid}_0.JPEG", shade, (64, 64))
        (root / "train" / wnid / f"{wnid}_boxes.txt").write_text(f"{wnid}_0.JPEG\t0\t0\t9\t9\n")
    for number, shade in enumerate((31, 11, 21)):
        paint(root / "val" / "images" / f"val_{number}.JPEG", shade, (64, 64))
    paint(root / "test" / "images" / "test_0.JPEG", 99, (64, 64))
    (root / "val" / "val_annotations.txt").write_text(
        "val_0.JPEG\tn03126707\t0\t0\t9\t9\nval_1.JPEG\tn01443537\t0\t0\t9\t9\n"
        "val_2.JPEG\tn02012849\t0\t0\t9\t9\n"
    )
    (root / "wnids.txt").write_text("n03126707\nn01443537\nn02012849\n")
    (root / "words.txt").write_text(
        "n00001740\tentity\nn01443537\tgoldfish, Carassius auratus\nn02012849\tcrane\n"
        "n03126707\tcrane\n"
    )
    return root


def cub(root):
    images = ["001.Albatross/a.jpg", "001.Albatross/b.jpg", "002.Auklet/c.jpg", "002.Auklet/d.jpg"]
    for number, image in enumerate(images, 1):
        paint(root / "images" / image, number)
    lines = "".join(f"{number} {image}\n" for number, image in enumerate(images, 1))
    (root / "images.txt").write_text(lines)
    (root / "classes.txt").write_text("1 001.Albatross\n2 002.Auklet\n")
    (root / "image_class_labels.txt").write_text("4 2\n3 2\n2 1\n1 1\n")
    (root / "train_test_split.txt").write_bytes(b"1 0\r\n2 1\r\n3 1\r\n4 0\r\n\r\n")
    return root


def domainnet(root, domains):
    """The class numbers follow the lists, which do not sort capitals first."""
    for position, domain in enumerate(domains):
        for split, base in (("train", 0), ("test", 100)):
            lines = []
            for label, name in enumerate(("axe", "The_Eiffel_Tower")):
                paint(root / domain / name / f"{split}.jpg", base + 10 * position + label)
                lines.append(f"{domain}/{name}/{split}.jpg {label}\n")
            (root / f"{domain}_{split}.txt").write_text("".join(lines))
    return root
