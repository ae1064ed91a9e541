# Hop forward on one leg. Needs: pip install "gymnasium[mujoco]"
env_settings:
  env: gym:Hopper-v5
  num_envs: 16
behaviors:
  Hopper:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      num_epoch: 10
      learning_rate: 6.0e-4
      max_grad_norm: 0.7
      beta: 0
      epsilon: 0.2
      lambd: 0.95
      joint_ratio: true
      normalize_rewards: true
      initial_std: 1.5
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
    reward_signals:
      extrinsic: {gamma: 0.995}
    time_horizon: 128
    max_steps: 1000000
    summary_freq: 25000
