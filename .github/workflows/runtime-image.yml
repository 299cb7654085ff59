# Releases the runtime image. docs/releasing.md describes it.
name: runtime image

on:
  push:
    tags: ["runtime-v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

concurrency: runtime-image

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: docker/setup-buildx-action@v3
      - name: Build, and render under the lockdown
        run: |
          docker buildx build --file runtime-image/Dockerfile --load --tag reelbolt-sandbox-runtime:local .
          cargo build --locked
          sudo target/debug/sandbox-executor doctor
          export SANDBOX_API_TOKEN=smoke
          sudo --preserve-env=SANDBOX_API_TOKEN target/debug/sandbox-executor &
          timeout 300 sh -c 'until target/debug/sandbox-executor health; do sleep 2; done'
          target/debug/sandbox-executor render template -o smoke.mp4 -- --frames=0-29
          test -s smoke.mp4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push those very layers, with SBOM and provenance
        run: |
          docker buildx build --file runtime-image/Dockerfile --sbom=true --provenance=mode=max --metadata-file built.json \
            --output "type=image,name=ghcr.io/${GITHUB_REPOSITORY,,}/runtime,push-by-digest=true,name-canonical=true,push=true" .
          jq -r '."containerimage.digest"' built.json > "$ARCH.digest"
      - uses: actions/upload-artifact@v4
        with:
          name: digest-${{ matrix.arch }}
          path: "*.digest"

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      packages: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.repository.default_branch }}
      - uses: actions/download-artifact@v4
        with: {pattern: "digest-*", merge-multiple: true}
      - uses: sigstore/cosign-installer@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Join, and sign the index and each architecture's manifest
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}/runtime version=${GITHUB_REF_NAME#runtime-v}
          docker buildx imagetools create --tag "$image:$version" "$image@$(cat amd64.digest)" "$image@$(cat arm64.digest)"
          digest=$(docker buildx imagetools inspect "$image:$version" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes --recursive "$image@$digest"
          jq -n --arg version "$version" --arg digest "$digest" '{version: $version, digest: $digest}' > runtime-image/runtime-image.lock
      - name: Propose the new lock
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git switch --create "lock/$GITHUB_REF_NAME"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "Name $GITHUB_REF_NAME in the lock" runtime-image/runtime-image.lock
          git push origin HEAD
          gh pr create --fill
