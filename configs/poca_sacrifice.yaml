# MA-POCA teaches one of three agents to give itself up for the others. PPO never does.
env_settings:
  env: builtin:sacrifice
  num_envs: 8
behaviors:
  Sacrifice:
    trainer_type: poca
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 1.0e-3
      learning_rate_schedule: constant
    network_settings: {hidden_units: 32, num_layers: 1}
    max_steps: 20000
    summary_freq: 2000
    evaluation: {interval: 5000, episodes: 100}
    stop: {reward: 0.6}  # winning every game earns 0.633
