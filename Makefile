.PHONY: demo test test-remotion test-clients test-arm64 test-all test-guest test-own-engine lint integration soak fuzz bench image clients

demo: ## Render video.mp4 through a daemon that is started for it
	@integration/scripts/demo.sh

test: ## What CI runs
	@integration/scripts/test.sh usual

test-remotion: ## Every test of the runtime image. Run it after a change to template/ or runtime-image/
	@ENGINES="$${ENGINES:-docker podman}" integration/scripts/test.sh only --include-ignored remotion:: clients::mcp::slow:: clients::console::slow:: network::secrets::slow::

test-clients: ## The Python and TypeScript clients, MCP and E2B, with the conformance suites of LangChain and Inspect
	@ENGINES="$${ENGINES:-docker}" integration/scripts/test.sh only --include-ignored clients::sdks:: clients::mcp:: clients::e2b::

test-arm64: ## Cross-compile for arm64, and run the helper's tests under emulation
	@integration/arm64/test.sh

test-all: ## Every test on every engine, and the contract through a gateway
	@integration/scripts/test.sh all

test-guest: ## In a Debian 13 guest under QEMU. SETUPS="docker gvisor" and ONLY=part_of_a_name narrow it
	@integration/guest/test.sh $(ONLY)

test-own-engine: ## On the engine that DOCKER_HOST names. ONLY=part_of_a_name chooses other tests
	@integration/scripts/own_engine.sh $(ONLY)

lint:
	@integration/scripts/lint.sh

integration: ## ENGINES="docker podman rootless" and ONLY=part_of_a_name narrow it
	@integration/scripts/test.sh only $(ONLY)

soak: ## 1,000 lifecycles (LIFECYCLES) on each engine, with faults at random moments, and 1,000 racing forks
	@TEST_THREADS=1 integration/scripts/test.sh only --ignored --nocapture soak::

fuzz: ## Ten minutes for each target
	@.fuzz/run.sh

bench: ## ENGINES and ONLY="groups" narrow it
	@integration/scripts/bench.sh $(ONLY)

image: ## Build the images, and save them in target/images/
	@integration/scripts/image.sh

clients: ## Write the clients' generated files. Run it after a change to the API's types or to the asynchronous Python client
	@bash -ec 'for part in common clients; do . integration/scripts/$$part.sh; done; need_client_tools; generate_clients'
