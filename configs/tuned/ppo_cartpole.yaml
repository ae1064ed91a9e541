# Balance a pole, with about RL Zoo's settings.
env_settings:
  env: gym:CartPole-v1
  num_envs: 8
behaviors:
  CartPole:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 256
      num_epoch: 20
      learning_rate: 1.0e-3
      max_grad_norm: 0.5
      beta: 0
      lambd: 0.8
      normalize_rewards: true
    network_settings:
      hidden_units: 64
      activation: tanh
    reward_signals:
      extrinsic: {gamma: 0.98}
    time_horizon: 32
    max_steps: 100000
    summary_freq: 5000
