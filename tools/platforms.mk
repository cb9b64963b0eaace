# The environments of `make test-platforms`, for x86-64 Debian with micromamba. Each is made once,
# in a folder of its own under $(PLATFORMS_DIR). tests/platforms/machines.py starts them.
PLATFORMS_DIR ?= .platforms
PLATFORMS ?= aarch64 nehalem windows torch-1.13 torch-2.5 torch-2.9 torch-2.14

ENVIRONMENTS := $(abspath $(PLATFORMS_DIR))
CONDA = micromamba create --quiet --yes --root-prefix $(ENVIRONMENTS)/mamba --override-channels -c conda-forge
WHEELS = --no-compile --only-binary :all: -r $(ENVIRONMENTS)/requirements.txt pytest
TRACING_SITES = $(ENVIRONMENTS)/torch-2.9/site/ready $(ENVIRONMENTS)/torch-2.14/site/ready
READY = $(foreach name,$(PLATFORMS),$(ENVIRONMENTS)/$(name)/ready $(filter %/$(name)/site/ready,$(TRACING_SITES)))
# A folder without `ready` is what an interrupted run left.
AFRESH = rm -rf $(@D) && mkdir -p $(@D)

# Rewritten only when the dependencies change, since the environments are then made again.
$(ENVIRONMENTS)/requirements.txt: pyproject.toml
	mkdir -p $(@D)
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' >$@.new
	cmp -s $@.new $@ || cp $@.new $@

$(ENVIRONMENTS)/qemu/ready:
	$(AFRESH)
	cd $(@D) && apt-get download -qq qemu-user-static && dpkg -x *.deb . && rm *.deb
	touch $@

$(ENVIRONMENTS)/nehalem/ready: $(ENVIRONMENTS)/qemu/ready
	$(AFRESH)
	touch $@

$(ENVIRONMENTS)/aarch64/python/ready:
	rm -rf $(@D)
	CONDA_OVERRIDE_GLIBC=2.28 $(CONDA) --platform linux-aarch64 -p $(@D) \
		python=3.13 sysroot_linux-aarch64 libstdcxx
	touch $@

$(ENVIRONMENTS)/aarch64/ready: $(ENVIRONMENTS)/qemu/ready $(ENVIRONMENTS)/aarch64/python/ready $(ENVIRONMENTS)/requirements.txt | .venv/ready
	rm -rf $(@D)/site
	.venv/bin/python $(PIP) $(WHEELS) --target $(@D)/site --python-version 3.13 \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
	touch $@

$(ENVIRONMENTS)/wine/ready:
	$(AFRESH)
	cd $(@D) && apt-get download -qq wine64 libwine libz-mingw-w64
	cd $(@D) && for package in *.deb; do dpkg -x $$package . && rm $$package || exit; done
	cd $(@D)/usr && cp x86_64-w64-mingw32/lib/zlib1.dll lib/x86_64-linux-gnu/wine/x86_64-windows/
	ln -sf wineserver64 $(@D)/usr/lib/wine/wineserver
	touch $@

# Wine 8 lacks a function that `platform.machine()` reaches through `_wmi`.
$(ENVIRONMENTS)/windows/python/ready:
	rm -rf $(@D)
	$(CONDA) --platform win-64 -p $(@D) python=3.12
	rm $(@D)/DLLs/_wmi.pyd
	touch $@

# pip reads markers as on this machine, so it would leave out colorama, which pytest needs there.
$(ENVIRONMENTS)/windows/ready: $(ENVIRONMENTS)/wine/ready $(ENVIRONMENTS)/windows/python/ready $(ENVIRONMENTS)/requirements.txt | .venv/ready
	rm -rf $(@D)/site
	.venv/bin/python $(PIP) $(WHEELS) colorama --target $(@D)/site --python-version 3.12 --platform win_amd64
	touch $@

$(ENVIRONMENTS)/torch-1.13/ready: PACKAGES = python=3.11 'pytorch=1.13.1=cpu*' 'mkl=2022.2.1=h84fe81f_16997'
$(ENVIRONMENTS)/torch-2.5/ready: PACKAGES = python=3.11 'pytorch=2.5.1=cpu_generic*'
$(ENVIRONMENTS)/torch-2.9/ready: PACKAGES = python=3.11 'pytorch=2.9.1=cpu_generic*' pip
$(ENVIRONMENTS)/torch-2.14/ready: PACKAGES = 'pytorch=2.14.1=cpu*' pip
$(ENVIRONMENTS)/torch-%/ready:
	rm -rf $(@D)
	$(CONDA) -p $(@D) $(PACKAGES)
	touch $@

# relight itself runs beside these two, to trace. The older ones only run its archives.
$(TRACING_SITES): %/site/ready: %/ready $(ENVIRONMENTS)/requirements.txt
	rm -rf $(@D)
	$(<D)/bin/python $(PIP) $(WHEELS) --target $(@D)
	touch $@
