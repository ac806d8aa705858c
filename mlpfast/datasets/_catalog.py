"""The published data sets: what their files are called, where they are served and how to recognise them."""

from dataclasses import dataclass
from pathlib import Path

FILE_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
PUBLISHED_COUNTS = (60_000, 10_000)


@dataclass(frozen=True)
class Dataset:
    """A published data set. `digests` are the SHA-256 of its decompressed files, ordered as FILE_NAMES."""

    title: str
    mirrors: tuple[str, ...]
    digests: tuple[str, ...]

    @property
    def folder_name(self) -> str:
        return self.title.lower()

    def verify(self, name: str, path: Path, count: int, digest: str) -> None:
        """Refuse a full-sized file that is not the published one. A user's excerpt has no hash to match."""
        if count not in PUBLISHED_COUNTS or digest == self.digests[FILE_NAMES.index(name)]:
            return
        if known := identify(digest):
            raise ValueError(f"{path} is {known[0].title}'s {known[1]}, not {self.title}'s {name}")
        raise ValueError(
            f"{path} is not {self.title}'s {name}: its SHA-256 differs from the published file's. "
            "Replace it if it is damaged, or use load_idx_folder if it belongs to another data set"
        )


MNIST = Dataset(
    title="MNIST",
    mirrors=(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    digests=(
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)
FASHION_MNIST = Dataset(
    title="Fashion-MNIST",
    mirrors=("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",),
    digests=(
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


def identify(digest: str) -> tuple[Dataset, str] | None:
    """The data set and name of the published file that has this SHA-256, if there is one."""
    for dataset in (MNIST, FASHION_MNIST):
        if digest in dataset.digests:
            return dataset, FILE_NAMES[dataset.digests.index(digest)]
    return None
