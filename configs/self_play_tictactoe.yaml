# PPO learns both seats of noughts and crosses. It needs `pip install "pettingzoo[classic]"`.
env_settings:
  env: pettingzoo:pettingzoo.classic.tictactoe_v3
  num_envs: 32
behaviors:
  player:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 3.0e-3
      max_grad_norm: 0.5
      normalize_values: true
      beta: 0.3  # keeps both sides trying odd moves, so that the policy learns to answer them
      beta_schedule: constant
    network_settings: {hidden_units: 128, normalize: true}
    self_play:
      simultaneous: true
      play_against_latest_model_ratio: 0.8
      swap_steps: 200
      save_steps: 4000
    max_steps: 240000
    summary_freq: 20000
    checkpoint_interval: 50000  # `rltrain match` on the run rates these against each other
