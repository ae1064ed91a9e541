# Land between the flags. Needs: pip install "gymnasium[box2d]"
env_settings:
  env: gym:LunarLander-v3
  num_envs: 32
behaviors:
  Lander:
    trainer_type: ppo
    hyperparameters:
      batch_size: 512
      buffer_size: 8192
      num_epoch: 10
      learning_rate: 1.5e-3
      max_grad_norm: 0.5
      beta: 5.0e-3
      lambd: 0.97
      normalize_rewards: true
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic: {gamma: 0.997}
    time_horizon: 256
    max_steps: 1000000
    summary_freq: 25000
