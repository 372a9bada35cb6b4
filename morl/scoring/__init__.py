"""Where a policy meets a reward: scored outputs, and what can be learnt of the reward from them."""
