.PHONY: demo test lint unit integration test-slow soak fuzz bench image

demo: ## Render video.mp4 through a daemon that is started for it
	@integration/scripts/demo.sh

test: lint unit integration ## Everything that CI runs

lint:
	@integration/scripts/lint.sh

unit:
	cargo test --locked --lib

integration: ## ENGINES="docker podman rootless" and ONLY=part_of_a_name narrow it
	@integration/scripts/test.sh $(ONLY)

test-slow: ## The tests that take too long for CI
	@integration/scripts/test.sh --ignored ::slow_

soak: ## 1,000 lifecycles (LIFECYCLES) on each engine, with faults at random moments
	@integration/scripts/test.sh --ignored --nocapture soak::

fuzz: ## Ten minutes for each target
	@fuzz/run.sh

bench: ## ENGINES and ONLY="groups" narrow it
	@integration/scripts/bench.sh $(ONLY)

image: ## Build the images, and save them in target/images/
	@integration/scripts/image.sh
