# TD3 is DDPG with twin critics, smoothed targets and a delayed actor.
env_settings:
  env: gym:Pendulum-v1
behaviors:
  Pendulum:
    trainer_type: td3
    hyperparameters:
      learning_rate_schedule: [[0, 1.0e-3], [10000, 3.0e-4]]  # [from step, rate]
    max_steps: 15000
    summary_freq: 1000
