/* A plugin for hazards.c, with a frame of FRAME_BYTES. */
void plugin_is_loading(void);
void call_back(void *(*function)(void *));

__attribute__((constructor)) static void loading(void)
{
    plugin_is_loading();
}

void call_back(void *(*function)(void *))
{
    char frame[FRAME_BYTES];
    function(frame);
    function(frame);
}
