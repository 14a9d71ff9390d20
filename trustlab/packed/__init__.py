"""The runs axis: what lets many runs train side by side for little more than the price of one."""
