# Balance a pole.
env_settings:
  env: gym:CartPole-v1
  num_envs: 16
behaviors:
  CartPole:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1000
      num_epoch: 10
      learning_rate: 1.0e-3
      max_grad_norm: 0.5
      beta: 0
      normalize_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
    time_horizon: 64
    max_steps: 100000
    summary_freq: 5000
