# Balance a pole. The task counts as solved at a mean return of 475, out of 500.
env_settings:
  env: gym:CartPole-v1
  num_envs: 8
behaviors:
  CartPole:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      num_epoch: 6
      learning_rate: 2.0e-3
      beta: 1.0e-3
      lambd: 0.9
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic: {gamma: 0.98}
    time_horizon: 64
    max_steps: 120000
    summary_freq: 10000
