type: core
api_key_env: CORE_API_KEY
