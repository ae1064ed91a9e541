# PPO learns noughts and crosses against its own past. It needs `pip install "pettingzoo[classic]"`.
env_settings:
  env: pettingzoo:pettingzoo.classic.tictactoe_v3
  num_envs: 32
behaviors:
  player:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 3.0e-3
      beta: 0.1  # keeps both sides trying odd moves, so that the policy learns to answer them
      beta_schedule: constant
    network_settings: {hidden_units: 128, num_layers: 2}
    self_play:
      save_steps: 4000
      team_change: 2000  # the seats differ, so they take turns often
      swap_steps: 300
      window: 30  # reaches back to the first, random, policy
      play_against_latest_model_ratio: 0.2
    max_steps: 80000
    summary_freq: 10000
    checkpoint_interval: 20000  # `rltrain match` on the run rates these against each other
