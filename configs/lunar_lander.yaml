# Land between the flags; solved at 200. Needs: pip install "gymnasium[box2d]"
env_settings:
  env: gym:LunarLander-v3
  num_envs: 16
behaviors:
  Lander:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      num_epoch: 10
      learning_rate: 1.5e-3
      beta: 5.0e-3
      lambd: 0.97
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic: {gamma: 0.997, strength: 0.1}
    time_horizon: 256
    max_steps: 400000
    summary_freq: 50000
