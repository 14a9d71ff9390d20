from scale import SCALE


def train(settings, seed):
    return {"return": seed + SCALE * settings["x"]}
