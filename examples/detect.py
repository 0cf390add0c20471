"""Draws a detector's boxes on a photograph.

    python examples/detect.py ssd_mobilenet_v1_uint8.tflite photo.jpg --labels coco_labels.txt --output boxes.png

It takes a TFLite model that ends in the detection post-process, as SSD MobileNet does, and whose input is
uint8 pixels. For any other input, give the --mean and --std that the model was trained with.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import ulna

Detection = tuple[int, float, tuple[float, float, float, float]]
"""A class, its score, and the left, top, right and bottom in pixels."""


def detect(
    network: ulna.Network, photograph: Image.Image, threshold: float, mean: float, std: float | None
) -> list[Detection]:
    (info,) = network.inputs
    _, height, width, _ = info.shape
    pixels = np.asarray(photograph.resize((width, height), Image.Resampling.BILINEAR))[None]
    results = network.run(pixels if std is None else info.quantize((pixels - mean) / std))
    boxes, classes, scores, count = (batch[0] for batch in results.values())
    corners = boxes[:, [1, 0, 3, 2]].clip(0, 1) * (2 * photograph.size)
    found = (i for i in range(int(count)) if scores[i] >= threshold)
    return [(int(classes[i]), float(scores[i]), tuple(corners[i].tolist())) for i in found]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("photograph")
    parser.add_argument("--labels", type=Path, help="a class name on each line")
    parser.add_argument("--output", type=Path, default="boxes.png")
    parser.add_argument("--threshold", type=float, default=0.5)
    parser.add_argument("--mean", type=float, default=0.0, help="taken from pixels of 0 to 255")
    parser.add_argument("--std", type=float, help="divides the pixels, after the mean")
    given = parser.parse_args(arguments)
    if given.output.exists() and any(
        map(given.output.samefile, filter(None, [given.model, given.photograph, given.labels]))
    ):
        parser.error(f"{given.output} is also an input")

    labels = dict(enumerate(given.labels.read_text("utf-8-sig").splitlines())) if given.labels else {}
    with Image.open(given.photograph) as file:
        photograph = ImageOps.exif_transpose(file).convert("RGB")
    with ulna.load(given.model) as network:
        if network.inputs[0].dtype != np.uint8 and given.std is None:
            parser.error(f"the model takes {network.inputs[0]}, so it needs --mean and --std")
        detections = detect(network, photograph, given.threshold, given.mean, given.std)

    pen, font = ImageDraw.Draw(photograph), ImageFont.load_default(max(photograph.size) // 30 + 1)
    for index, score, box in detections:
        caption = f"{labels.get(index, index)} {score:.0%}"
        pen.rectangle(box, outline="yellow", width=3)
        pen.text((box[0] + 6, box[1] + 4), caption, "yellow", font, stroke_width=2, stroke_fill="black")
        print(caption, *(round(x) for x in box))
    photograph.save(given.output)


if __name__ == "__main__":
    main()
