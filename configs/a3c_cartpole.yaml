# Two workers each play and learn, on weights that they share. As `a2c`, one process does it all.
env_settings:
  env: gym:CartPole-v1
  num_envs: 16
  num_workers: 2
behaviors:
  CartPole:
    trainer_type: a3c
    max_steps: 500000
    summary_freq: 10000
    evaluation: {interval: 10000, episodes: 20}
    stop: {reward: 475}
