"""What a step of a vector environment costs, beside the same task copy by copy. Resets are included."""

from importlib.util import find_spec

from benchmarks.__main__ import keep_to_one_core

SIZES, STEPS, REPEATS = (16, 256), 4096, 5
PLAIN = "gymnasium.envs:CartPole-v1"
VECTORS = {"Gymnasium's `CartPoleVectorEnv`": "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"}


def main() -> None:
    keep_to_one_core()
    from benchmarks.batches import batched
    from benchmarks.timing import race, spread, table

    vectors = VECTORS | ({"EnvPool's CartPole": "envpool:CartPole-v1"} if find_spec("envpool") else {})
    rows = []
    for copies in SIZES:
        calls = max(STEPS // copies, 50)
        names = {PLAIN: PLAIN} | vectors
        times = race({label: batched(name, 1, copies, calls) for label, name in names.items()}, REPEATS)
        for label in vectors:
            cost = [spread(1e6 * times[way]) for way in (PLAIN, label)]
            rows.append([label, str(copies), *cost, spread(times[PLAIN] / times[label], "×")])
    table(["Microseconds a step", "Copies", "Copy by copy", "As a batch", "Speed"], rows)


if __name__ == "__main__":
    main()
