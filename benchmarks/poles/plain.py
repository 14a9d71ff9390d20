from gymnasium.envs.classic_control import CartPoleEnv


class Pole(CartPoleEnv):
    pass
