# The smallest run: a built-in task that needs nothing installed. The best return is 1.02.
env_settings:
  env: builtin:simple
behaviors:
  Simple:
    trainer_type: ppo
    hyperparameters:
      batch_size: 16
      buffer_size: 64
      learning_rate: 5.0e-3
    network_settings:
      hidden_units: 32
      num_layers: 1
    max_steps: 3000
    summary_freq: 500
