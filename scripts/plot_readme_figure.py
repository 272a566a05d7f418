"""Draw the README's figure, a run of the demo: python -m scripts.plot_readme_figure"""

import sys
from pathlib import Path

from streamrrcf.cli import main

if __name__ == "__main__":
    sys.exit(main(["demo", "--plot", str(Path(__file__).parent.parent / "docs" / "demo.png")]))
