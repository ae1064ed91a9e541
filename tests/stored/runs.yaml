# The runs that an archive in this folder may hold, by run id, which is also the default trainer.
# `make_archive.py` adds small sizes.
ppo:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 1, branches: 2, vectors: 2}}
  behaviors:
    A:
      hyperparameters: {normalize_rewards: true}
      network_settings: {normalize: true, memory: {memory_size: 4, sequence_length: 4}}
      reward_signals:
        extrinsic: {}
        rnd: {strength: 0.01, network_settings: {hidden_units: 4}}
      evaluation: {interval: 100, episodes: 1}
  environment_parameters:
    step_size:
      curriculum:
        - {name: long, value: 0.5, completion_criteria: {behavior: A, measure: progress, threshold: 0.3}}
        - {name: short, value: {sampler_type: uniform, sampler_parameters: {min_value: 0.2, max_value: 0.3}}}
poca:
  env_settings: {env: "builtin:duel"}
  behaviors: {A: {self_play: {save_steps: 40, team_change: 80, swap_steps: 30, window: 2}}}
sac:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 1, branches: 1, images: 1, image_shape: [1, 5, 5]}}
  behaviors:
    A:
      hyperparameters: {save_replay_buffer: true}
      network_settings: {vis_encode_type: fully_connected}
a2c: {env_settings: {env: "gym:CartPole-v1"}}
a3c: {env_settings: {env: "gym:CartPole-v1"}}
acer:
  env_settings: {env: "gym:Pendulum-v1"}
  behaviors: {A: {time_horizon: 8, hyperparameters: {buffer_init_steps: 20, save_replay_buffer: true}}}
dqn:
  env_settings: {env: "builtin:masks"}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20}}}
rainbow:
  env_settings: {env: "gym:CartPole-v1"}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20, atoms: 5, save_replay_buffer: true}}}
ddpg:
  env_settings: {env: "gym:Pendulum-v1"}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20}}}
td3:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 2, branches: 1}}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20}}}
maddpg:
  env_settings: {env: "builtin:group"}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20, sub_policies: 2, save_replay_buffer: true}}}
apex_dqn:
  env_settings: {env: "gym:CartPole-v1"}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20, refresh_steps: 20}}}
apex_ddpg:
  env_settings: {env: "gym:Pendulum-v1"}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20, refresh_steps: 20}}}
flash_sac:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 1, branches: 1}}
  behaviors: {A: {hyperparameters: {buffer_init_steps: 20, steps_per_update: 8, atoms: 11, save_replay_buffer: true}}}
carried:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 1, branches: 1, vectors: 2}}
  checkpoint_settings: {initialize_from: flash_sac}
  behaviors:
    A:
      trainer_type: flash_sac
      hyperparameters: {buffer_init_steps: 20, steps_per_update: 8, atoms: 11}
stacked:
  env_settings:
    env: "python:own:Screen"
    wrappers: [gymnasium.wrappers.FrameStackObservation: {stack_size: 3}]
  behaviors:
    A:
      trainer_type: dqn
      hyperparameters: {buffer_init_steps: 20, save_replay_buffer: true}
      network_settings: {vis_encode_type: fully_connected}
own_network:
  env_settings: {env: "gym:CartPole-v1"}
  behaviors:
    A:
      trainer_type: ppo
      network_settings: {body: {own.Block: {width: 4}}}
      evaluation: {interval: 100, episodes: 2}
scaled:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 1, branches: 1}}
  behaviors:
    A:
      trainer_type: ppo
      hyperparameters: {normalize_values: true, target_kl: 0.02}
      network_settings: {normalize: true}
      reward_signals:
        extrinsic: {}
        curiosity: {strength: 0.01, network_settings: {hidden_units: 4, normalize: true}}
previous_action:
  env_settings: {env: "builtin:simple", env_kwargs: {continuous: 1, branches: 1}}
  behaviors:
    A:
      trainer_type: ppo
      network_settings: {memory: {memory_size: 4, sequence_length: 4, previous_action: true}}
shared_encoder:
  env_settings: {env: "builtin:simple", env_kwargs: {branches: 1, images: 1, image_shape: [1, 6, 6]}}
  behaviors:
    A:
      trainer_type: flash_sac
      hyperparameters: {buffer_init_steps: 20, steps_per_update: 8, atoms: 11, save_replay_buffer: true}
      network_settings: {vis_encode_type: compact, image_size: 3, shared_encoder: true}
simultaneous:
  env_settings: {env: "builtin:duel"}
  behaviors:
    A:
      trainer_type: ppo
      reward_signals: {extrinsic: {}, novelty: {}}
      self_play: {opponents: [random], save_steps: 40, swap_steps: 5, window: 3}
      evaluation: {}
ragdoll:
  env_settings: {env: "builtin:simple"}
  behaviors:
    A:
      trainer_type: ppo
      hyperparameters: {max_kl: 1.0e-9}
      network_settings: {normalize: true, sparse_features: true}
