services:
  faultlens:
    build: .
    ports:
      - "8000:8000"
    environment:
      # From .env. If it is empty, the first start makes a key and prints it in the log.
      FAULTLENS_API_KEY: ${FAULTLENS_API_KEY:-}
    volumes:
      - data:/data
    init: true
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
