"""Every benchmark in turn, for about two hours: python benchmarks/everything.py DATA_FOLDER"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) != 2 or not (data := Path(sys.argv[1])).is_dir():
        sys.exit(__doc__)
    scripts = {
        "iteration": [],
        "photographs": [data],
        "choosing_k": [data],
        "papers": [data],
        "large_points": [],
        "large_images": [],
        "collection": [],
        "scaling": [data],
        "faults": [],
        "bsds": [data / "bsds500", "--half", "odd"],
        "laboratory": [data / "domain"],
        "battery": [data, "--seeds", "5"],
        "cytometry": [data, "--seeds", "8"],
        "robustness": [data],
        "ablation": [data],
        "features": [data],
        "drift": [data],
        "objects": [data],
        "formats": [data, "--export"],
        "tables": [data],
        "report": [data],
        "options": [],
    }
    for name, arguments in scripts.items():
        print(f"\n# {name}", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        subprocess.run([sys.executable, script, *arguments], check=True)
