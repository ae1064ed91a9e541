# Swing a two-link arm above the bar.
env_settings:
  env: gym:Acrobot-v1
  num_envs: 16
behaviors:
  Acrobot:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4000
      num_epoch: 4
      learning_rate: 7.0e-4
      max_grad_norm: 0.5
      beta: 5.0e-3
      lambd: 0.94
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
    time_horizon: 256
    max_steps: 1000000
    summary_freq: 25000
