import argparse
import pathlib

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
parser.add_argument("--lr", type=float)
parser.add_argument("--api-key")
args = parser.parse_args()
print(args)
pathlib.Path("weights.txt").write_text(f"the weights of {args}")
for step in (1, 2, 3):
    print(f"step={step} return={args.seed + step * args.lr}")
