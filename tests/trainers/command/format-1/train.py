import os
import sys
from pathlib import Path

seed, saved = int(os.environ["TRUSTLAB_SEED"]), Path("saved")
start = int(saved.read_text()) if saved.exists() else 0
with Path("log.csv").open("a") as log:
    log.write("step,length\n" * (not start))
    for step in range(start + 1, 121):
        print(f"step={step} train return={-step}" if step % 10 else f"step={step} eval return={step + seed}")
        log.write(f"{step},{step}\n" * (step % 10 == 0))
        if seed == 1 and step == 60:
            saved.write_text("60")
            sys.exit(1)
print("Best return: 999")
