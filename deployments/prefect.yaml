# Runs tinykiln on a Prefect work pool. On a single machine, `tinykiln serve` is simpler.
#
#   prefect work-pool create tinykiln --type process
#   TINYKILN_CONFIG=/absolute/path/pipeline.yaml prefect deploy --all --prefect-file prefect.yaml
#   prefect worker start --pool tinykiln
#
# Workers need tinykiln installed, and must see the config and its files under the same paths.
name: tinykiln

# The flows come from the installed package, so there is no code to fetch.
pull: []

definitions:
  shared: &shared
    tags: [tinykiln]
    concurrency_limit: 1
    work_pool:
      name: tinykiln

deployments:
  - <<: *shared
    name: nightly
    description: Builds the config's model every night. A field left empty keeps the config's value.
    entrypoint: tinykiln.deployments.build
    parameters:
      config: "{{ $TINYKILN_CONFIG }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - <<: *shared
    name: on-demand
    description: Prepares the config's dataset. A field left empty keeps the config's value.
    entrypoint: tinykiln.deployments.prepare
    parameters:
      config: "{{ $TINYKILN_CONFIG }}"
      out: prepared
