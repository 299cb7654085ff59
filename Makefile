.PHONY: demo test test-remotion test-all test-guest lint integration soak fuzz bench image

demo: ## Render video.mp4 through a daemon that is started for it
	@integration/scripts/demo.sh

test: ## What CI runs
	@integration/scripts/test.sh usual

test-remotion: ## Every test of the runtime image. Run it after a change to template/ or runtime-image/
	@ENGINES="$${ENGINES:-docker podman}" integration/scripts/test.sh only fonts:: preview:: remote_media:: render:: render_cli:: secrets::the_browser template::

test-all: ## Every test on every engine, and the contract through a gateway
	@integration/scripts/test.sh all

test-guest: ## In a Debian 13 guest under QEMU. SETUPS="docker gvisor" and ONLY=part_of_a_name narrow it
	@integration/guest/test.sh $(ONLY)

lint:
	@integration/scripts/lint.sh

integration: ## ENGINES="docker podman rootless" and ONLY=part_of_a_name narrow it
	@integration/scripts/test.sh only $(ONLY)

soak: ## 1,000 lifecycles (LIFECYCLES) on each engine, with faults at random moments
	@TEST_THREADS=1 integration/scripts/test.sh only --ignored --nocapture soak::

fuzz: ## Ten minutes for each target
	@.fuzz/run.sh

bench: ## ENGINES and ONLY="groups" narrow it
	@integration/scripts/bench.sh $(ONLY)

image: ## Build the images, and save them in target/images/
	@integration/scripts/image.sh
