# ACER balances a pole. With `num_workers: 2` and `num_envs: 2`, two processes learn at once.
env_settings:
  env: gym:CartPole-v1
behaviors:
  CartPole:
    trainer_type: acer
    hyperparameters:
      batch_size: 128  # two windows
      replay_ratio: 4  # replayed batches for each fresh one
    time_horizon: 64  # the longest window
    max_steps: 100000
    summary_freq: 5000
    evaluation: {interval: 2500}
    stop: {reward: 475}
