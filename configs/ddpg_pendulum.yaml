# DDPG swings a pendulum up, exploring with the drifting noise of its paper.
env_settings:
  env: gym:Pendulum-v1
behaviors:
  Pendulum:
    trainer_type: ddpg
    hyperparameters:
      noise: ornstein_uhlenbeck  # or normal, clipped_normal, uniform
      noise_scale: 0.2  # actions run from -1 to 1
    max_steps: 10000
    summary_freq: 1000
