"""Generate the HTML API reference from the docstrings with pdoc. Needs the `dev` extra.

python -m scripts.build_api_reference [OUTPUT_DIRECTORY]
"""

import sys
import warnings
from pathlib import Path

import pdoc
import pdoc.render

import streamrrcf

# `streamrrcf.__all__` leads to the other public modules.
MODULES = ("streamrrcf", "streamrrcf.spark")


def main(output_directory: str = "build/api") -> None:
    # pdoc only warns of a name or an annotation that it cannot resolve.
    warnings.filterwarnings("error", module="pdoc")
    pdoc.render.configure(
        docformat="numpy",
        template_directory=Path(__file__).with_name("api_template"),
        show_source=False,
        footer_text=f"streamrrcf {streamrrcf.__version__}",
    )
    pdoc.pdoc(*MODULES, output_directory=Path(output_directory))
    print(f"wrote {Path(output_directory, 'index.html')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
