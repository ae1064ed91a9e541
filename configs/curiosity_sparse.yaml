# Curiosity leads the way out of a corridor that pays only at its exit. `rnd` in its place does too.
env_settings:
  env: builtin:sparse
  num_envs: 8
behaviors:
  Sparse:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 3.0e-3
      learning_rate_schedule: constant
    network_settings: {hidden_units: 32, num_layers: 1}
    reward_signals:
      extrinsic: {}
      curiosity:
        strength: 0.1
        learning_rate: 1.0e-3
        network_settings: {hidden_units: 32, num_layers: 1}
    max_steps: 80000
    summary_freq: 5000
    evaluation: {interval: 20000, episodes: 10}
    stop: {reward: 0.9}  # the exit earns 1
