# From the repository's root: docker build -f config/Dockerfile -t slidelane .
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY dicom_io /source/dicom_io
COPY plugins /source/plugins
COPY service /source/service
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && rm -r /source \
    && useradd --system --create-home --home-dir /var/lib/slidelane slidelane

USER slidelane
VOLUME /var/lib/slidelane
ENV SLIDELANE_CONFIG=/etc/slidelane/slidelane.toml
EXPOSE 11112 8112
ENTRYPOINT ["slidelane"]
CMD ["serve"]
