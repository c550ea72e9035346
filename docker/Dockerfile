# The targets are `client` and `server`. `fedsift provision` puts the build context, with this
# file in it, into each party's folder as image/.

# Any Debian or Ubuntu image with this version of Python and its venv module: requirements.txt
# names libraries that exist for that version.
ARG BASE=@base@

FROM ${BASE} AS libraries
# cpu, a CUDA build such as cu130, or `default` for whichever build the package index has.
ARG TORCH=cpu
USER root
COPY install-libraries.sh requirements.txt /opt/install/
COPY wheels /opt/install/wheels
RUN sh /opt/install/install-libraries.sh "$TORCH"
RUN printf '#!/bin/sh\nexec python -m fedsift "$@"\n' >/usr/local/bin/fedsift \
    && chmod 755 /usr/local/bin/fedsift
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/fedsift PYTHONUNBUFFERED=1 HOME=/tmp \
    FEDSIFT_HEALTH_FILE=/tmp/healthy
# `fedsift serve` touches the file for as long as its processes run and answer.
HEALTHCHECK --interval=5s --timeout=5s --start-period=120s \
    CMD find /tmp/healthy -newermt '15 seconds ago' | grep -q .
ENTRYPOINT ["python", "-m", "fedsift"]

FROM libraries AS client
USER 10001
CMD ["serve", "/party", "--shard", "/shard"]
COPY code /opt/fedsift

FROM libraries AS server
RUN test -x /usr/sbin/nginx || { apt-get update \
    && apt-get install --yes --no-install-recommends nginx-light && rm -r /var/lib/apt/lists/*; }
USER 10001
CMD ["serve", "/party"]
COPY code /opt/fedsift
