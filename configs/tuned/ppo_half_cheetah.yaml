# Run forward. Needs: pip install "gymnasium[mujoco]"
env_settings:
  env: gym:HalfCheetah-v5
  num_envs: 16
behaviors:
  Cheetah:
    trainer_type: ppo
    hyperparameters:
      batch_size: 250
      buffer_size: 1500  # just under num_envs x time_horizon, so that no step is stale
      num_epoch: 10
      learning_rate: 4.0e-4
      max_grad_norm: 0.8
      beta: 0
      epsilon: 0.2
      lambd: 0.92
      joint_ratio: true
      normalize_rewards: true
      initial_std: 0.6  # a fifth of a full action
    network_settings:
      normalize: true
      hidden_units: 128
      activation: relu
    reward_signals:
      extrinsic: {gamma: 0.98}
    time_horizon: 100
    max_steps: 1000000
    summary_freq: 32000
