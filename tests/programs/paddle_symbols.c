/* Stands in for a Paddle that has three of the pool's flags. */
char free_idle_chunk __asm__("_ZN12paddle_flags21FLAGS_free_idle_chunkE");
char chunk_size __asm__("_ZN12paddle_flags34FLAGS_auto_growth_chunk_size_in_mbE");
char dump_chunk_info __asm__("_ZN12paddle_flags21FLAGS_dump_chunk_infoE");
