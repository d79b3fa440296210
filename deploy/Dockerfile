# From the repository's root: docker build -f deploy/Dockerfile -t frontdesk .
ARG BASE=python:3.15-slim
FROM ${BASE}

# Workers use this image's programs. Add your repositories' toolchains in an image built from it.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates git git-lfs gnupg openssh-client ripgrep tini \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=github,slack,feishu
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python3 -m venv /opt/frontdesk \
    && /opt/frontdesk/bin/pip install --no-cache-dir "/source[${EXTRAS}]" \
    && ln -s /opt/frontdesk/bin/frontdesk /usr/local/bin/ \
    && useradd --uid 1000 --create-home frontdesk \
    && install -d -o frontdesk -m 700 /data

USER frontdesk
# The secret scanner compiles its rules into the user's cache, which would take 5 s in each new container.
RUN /opt/frontdesk/bin/python -c 'import kingfisher_sdk; kingfisher_sdk.Scanner()'
ENV FRONTDESK_HOME=/data LANG=C.UTF-8
VOLUME /data
EXPOSE 8470
ENTRYPOINT ["tini", "--", "frontdesk"]
CMD ["serve", "--no-token"]
