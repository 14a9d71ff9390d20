import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv


class Pole(CartPoleEnv):
    dice = np.random
