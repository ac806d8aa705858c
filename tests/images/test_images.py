"""Reading digits from drawings and photos."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

import mlpfast
from mlpfast.images import read_digit


@pytest.fixture(scope="module")
def digits():
    X, y = mlpfast.datasets.load_mnist_sample()[1]
    return X[:200].reshape(-1, 28, 28), y[:200]


@pytest.fixture(scope="module")
def net():
    (X, y), _ = mlpfast.datasets.load_mnist_sample()
    return mlpfast.MLP([784, 128, 10], seed=0).fit(X, y, epochs=15, optimizer=mlpfast.SGD(lr=0.5))


def grey(values):
    return Image.fromarray(np.uint8(np.clip(values, 0, 1) * 255 + 0.5))


def off_centre(digit, random):
    """The digit's ink, enlarged 2 to 12 times, somewhere on a larger sheet."""
    side = int(random.integers(56, 337))
    height, width = (side * random.uniform(1.1, 2.5, 2)).astype(int)
    sheet = Image.new("L", (width, height))
    place = int(random.integers(width - side)), int(random.integers(height - side))
    sheet.paste(grey(digit).resize((side, side), Image.Resampling.BICUBIC), place)
    return np.asarray(sheet) / 255


def photographed(ink, random):
    """Grey paper under uneven light, with a shadow's edge, grain and specks."""
    down, across = np.indices(ink.shape) / np.reshape(ink.shape, (2, 1, 1))
    light = 0.75 - random.uniform(0, 0.25) * across - 0.4 * ((down - 0.5) ** 2 + (across - 0.5) ** 2)
    light *= 1 - 0.3 / (1 + np.exp(40 * (down + 0.3 * across - random.uniform(0.2, 1))))
    ink = ink.copy()
    for row, column in random.integers(ink.shape, size=(4, 2)):
        ink[row : row + 2, column : column + 2] = 0.8
    return light * (1 - 0.65 * ink) + random.normal(0, 0.012, ink.shape)


STROKES = {
    1: [[(52, 10), (48, 90)]],
    2: [[(25, 28), (38, 12), (60, 12), (70, 30), (55, 60), (22, 86), (50, 84), (82, 86)]],
    3: [[(28, 16), (55, 10), (68, 26), (45, 47), (70, 60), (66, 82), (45, 90), (24, 82)]],
    4: [[(32, 10), (22, 54), (78, 52)], [(66, 10), (62, 92)]],
    7: [[(20, 14), (76, 12), (60, 50), (44, 92)]],
}


def drawn(digit, side=600, pen=30):
    image = Image.new("L", (side, side))
    for stroke in STROKES[digit]:
        ImageDraw.Draw(image).line([(x * side / 100, y * side / 100) for x, y in stroke], 255, pen, "curve")
    return np.asarray(image) / 255


def difference(a, b):
    """Blurred and up to a shift of one pixel, since the digit's width and centre are rounded."""
    a, b = (np.asarray(grey(image).filter(ImageFilter.BoxBlur(1))) / 255 for image in (a, b))
    return min(abs(np.roll(a, (i, j), (0, 1)) - b).mean() for i in (-1, 0, 1) for j in (-1, 0, 1))


@pytest.fixture
def read(tmp_path):
    def save_and_read(image, name="digit.png", **options):
        image.save(tmp_path / name, **options)
        return read_digit(tmp_path / name)

    return save_and_read


def test_a_network_trained_on_mnist_reads_enlarged_inverted_off_centre_digits(mnist, read):
    (X, y), (X_test, y_test) = mnist
    net = mlpfast.MLP([784, 128, 10], seed=0).fit(X, y, epochs=3)
    random = np.random.default_rng(0)
    seen = [
        read(grey(1 - off_centre(digit, random)), "digit.jpg" if i % 2 else "digit.png")
        for i, digit in enumerate(X_test[:200].reshape(-1, 28, 28))
    ]
    assert net.score(np.array(seen), y_test[:200]) >= 0.95


SCENES = {
    "as in MNIST": lambda digit, _: grey(digit),
    "light on dark": lambda digit, random: grey(0.2 + 0.5 * off_centre(digit, random)),
    "photo": lambda digit, random: grey(photographed(off_centre(digit, random), random)),
    "tight crop": lambda digit, _: grey(1 - digit).crop(grey(digit).getbbox()),
    "sheet on a table": lambda digit, random: grey(
        np.pad(photographed(off_centre(digit, random), random), 40, constant_values=0.1)
    ),
}


@pytest.mark.parametrize("scene", SCENES)
def test_digits_are_read_about_as_well_as_their_originals(scene, digits, net, read):
    X, y = (part[:30] for part in digits)
    random = np.random.default_rng(1)
    seen = np.array([read(SCENES[scene](digit, random), "digit.jpg", quality=90) for digit in X])
    assert net.score(seen, y) >= net.score(X, y) - 0.07


def test_the_digit_is_fitted_into_20_by_20_and_centred_by_mass(read):
    image = read(grey(1 - np.pad(drawn(7), ((0, 300), (500, 20)))))
    assert (image.shape, image.dtype, image.min()) == ((28, 28), np.float32, 0)
    assert 0.95 < image.max() <= 1
    assert image.any(axis=1).sum() == 20
    assert 12 < image.any(axis=0).sum() < 20
    assert [np.average(i, weights=image) for i in np.indices((28, 28))] == pytest.approx([14, 14], abs=0.5)


@pytest.mark.parametrize("digit", STROKES)
def test_a_thin_pen_line_in_a_large_photo_is_thickened(digit, net, read):
    ink = np.pad(drawn(digit, 500, pen=3), ((100, 300), (500, 200)))
    image = read(grey(photographed(ink, np.random.default_rng(digit))), "digit.jpg")
    assert image.max() > 0.9
    assert net.predict(image) == digit


def test_a_bold_eight_is_not_taken_for_its_holes(read):
    image = Image.new("L", (200, 280))
    for box in (15, 10, 185, 150), (10, 110, 190, 270):
        ImageDraw.Draw(image).ellipse(box, outline=255, width=50)
    ink = np.asarray(image) / 255
    expected = read(grey(np.pad(ink, 200)))
    assert expected.sum() > 150
    for picture in 1 - ink, photographed(np.pad(ink, 120), np.random.default_rng(0)):
        assert difference(read(grey(picture)), expected) < 0.035


def test_a_small_digit_on_a_large_sheet(net, read):
    assert net.predict(read(grey(1 - np.pad(drawn(3, 60, pen=4), ((200, 1500), (1900, 400)))))) == 3


def test_faint_ruled_lines_are_paper(read):
    ink = np.pad(drawn(2, pen=12), 100)
    ruled = ink.copy()
    ruled[50::100] = np.maximum(ruled[50::100], 0.4)
    assert difference(read(grey(1 - ruled)), read(grey(1 - ink))) < 0.02


def coloured(ink, pen, paper):
    return Image.fromarray(np.uint8(ink[..., None] * pen + (1 - ink[..., None]) * paper))


def cut_out(ink, colour):
    """Every pixel has the pen's colour: only alpha shows the digit."""
    return coloured(ink, (*colour, 255), (*colour, 0))


def exif_turned(ink):
    exif = Image.Exif()
    exif[0x0112] = 6
    return grey(1 - ink).rotate(90, expand=True), "digit.jpg", {"exif": exif}


def sticker(ink):
    sheet = np.asarray(coloured(ink, (0, 0, 0, 255), (255, 255, 255, 255)))
    return Image.fromarray(np.pad(sheet, ((60, 60), (60, 60), (0, 0)))), "digit.png", {}


def palette_with_a_clear_index(ink):
    image = Image.fromarray(np.uint8(ink)).convert("P")
    image.putpalette([0, 0, 0, 0, 0, 0])
    return image, "digit.png", {"transparency": 0}


FILES = {
    "EXIF rotation": exif_turned,
    "16-bit PNG": lambda ink: (Image.fromarray(np.uint16(60_000 - 50_000 * ink)), "digit.png", {}),
    "big-endian TIFF": lambda ink: (Image.fromarray((300 + 3000 * ink).astype(">u2")), "digit.tif", {}),
    "float TIFF": lambda ink: (Image.fromarray(np.float32(ink - 0.5)), "digit.tif", {}),
    "1-bit": lambda ink: (grey(1 - ink).convert("1"), "digit.bmp", {}),
    "palette": lambda ink: (coloured(ink, (0, 0, 160), (255, 250, 230)).quantize(4), "digit.gif", {}),
    "palette with a clear index": palette_with_a_clear_index,
    "black on clear": lambda ink: (cut_out(ink, (0, 0, 0)), "digit.png", {}),
    "white on clear": lambda ink: (cut_out(ink, (255, 255, 255)), "digit.webp", {}),
    "grey and alpha": lambda ink: (cut_out(ink, (90, 90, 90)).convert("LA"), "digit.png", {}),
    "opaque alpha": lambda ink: (coloured(ink, (230, 230, 230, 255), (255,) * 4), "digit.png", {}),
    "sheet with a clear margin": sticker,
    "yellow on white": lambda ink: (coloured(ink, (255, 230, 0), (255, 255, 255)), "digit.png", {}),
    "CMYK": lambda ink: (grey(1 - ink).convert("CMYK"), "digit.jpg", {}),
    "wrong ending": lambda ink: (grey(1 - ink), "digit.PNG", {"format": "JPEG", "progressive": True}),
}


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_image(kind, read):
    image, name, options = FILES[kind](drawn(4))
    assert difference(read(image, name, **options), read(grey(1 - drawn(4)))) < 0.035


@pytest.mark.parametrize("name", ["digit.png", "digit.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, name, read):
    image = grey(1 - drawn(4, 120, pen=8))
    exif = image.getexif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(read(image, name, exif=exif), read(ImageOps.exif_transpose(image)))


def test_a_rotated_photo_with_a_mistyped_exif_tag_is_read_upright(read):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_unit_as_text = struct.pack("<HHI4s", 0x0128, 2, 3, b"in")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_unit_as_text + bytes(4)
    image, name, well_typed = exif_turned(drawn(4))
    np.testing.assert_array_equal(read(image, name, exif=exif), read(image, name, **well_typed))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (Image.new("L", (90, 90), 200), "no digit"),
        (Image.new("RGBA", (90, 90)), "no digit"),
        (Image.new("L", (1, 1)), "no digit"),
        (grey(np.random.default_rng(0).normal(0.7, 0.03, (400, 400))), "no digit"),
        (grey(np.random.default_rng(0).normal(0.7, 0.03, (60, 60))), "no digit"),
        (grey(np.tile(np.linspace(0.4, 0.9, 300), (300, 1))), "no digit"),
        (grey(1 - np.hstack([drawn(4), drawn(2)])), "crop the picture to one digit"),
        (grey(1 - np.hstack([drawn(1), drawn(3)])), "crop the picture to one digit"),
    ],
)
def test_a_picture_without_exactly_one_digit_is_refused(image, cause, read):
    with pytest.raises(ValueError, match=f"digit.png: .*{cause}"):
        read(image)


def test_bad_files_are_refused_by_name(tmp_path, monkeypatch):
    path = tmp_path / "digit.png"
    grey(drawn(2)).save(path)
    whole = path.read_bytes()
    for content, cause in [
        (b"", "is not a picture"),
        (b"%!PS-Adobe-3.0", "is not a"),
        (whole[:900], "is damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"digit.png {cause}"):
            read_digit(path)
    path.write_bytes(whole)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(ValueError, match="is too large"):
        read_digit(path)


@pytest.mark.parametrize(("module", "package"), [("PIL", "Pillow"), ("scipy", "SciPy")])
def test_a_missing_package_names_the_extra(module, package):
    command = [sys.executable, "-c", f"import sys; sys.modules['{module}'] = None; import mlpfast.images"]
    error = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stderr
    assert f'this needs {package}, which comes with the "images" extra' in error.splitlines()[-1]
