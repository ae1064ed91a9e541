# The runs that are killed. Each also gets the settings in `kills.COMMON`.
ppo:
  env_settings: {env: "builtin:simple", num_envs: 3, env_kwargs: {behaviors: [A, B]}}
  behaviors:
    A: {network_settings: {normalize: true}, evaluation: {interval: 250, episodes: 2}}
    B: {}

sac with saved replay:
  env_settings: {env: "builtin:simple"}
  behaviors:
    A:
      trainer_type: sac
      hyperparameters: {buffer_size: 1000, steps_per_update: 8, save_replay_buffer: true}

poca with self-play:
  env_settings: {env: "builtin:duel"}
  behaviors:
    A:
      trainer_type: poca
      self_play: {save_steps: 100, team_change: 350, swap_steps: 70, window: 3}

curriculum:
  env_settings: {env: "builtin:simple"}
  behaviors:
    A: {}
  environment_parameters:
    step_size:
      curriculum:
        - name: by reward
          value: 0.5
          completion_criteria: {behavior: A, measure: reward, threshold: -9, min_lesson_length: 20}
        - name: by progress
          value: 0.4
          completion_criteria: {behavior: A, measure: progress, threshold: 0.5}
        - name: last
          value: {sampler_type: uniform, sampler_parameters: {min_value: 0.2, max_value: 0.3}}

ape-x:
  env_settings: {env: "gym:CartPole-v1", num_envs: 2, num_workers: 2}
  behaviors:
    A:
      trainer_type: apex_dqn
      hyperparameters:
        {buffer_size: 1000, buffer_init_steps: 20, refresh_steps: 30, save_replay_buffer: true}
